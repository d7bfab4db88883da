"""A plain function of a setting as the machine, for `Campaign.optimize`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from experiments_db.vocabulary.entries import is_by_name
from experiments_db.vocabulary.records import Trial

ContextSource = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None


@dataclass
class Function:
    """Has the methods that the `python` adapter takes of a user's class."""

    function: Callable[[dict[str, Any]], Any]
    context: ContextSource
    outcomes: Collection[str]  # the declared ones
    error: Exception | None = None  # what the latest call raised

    def observe(self) -> Mapping[str, Any]:
        return self.context() if callable(self.context) else self.context or {}

    def run(self, trial: Trial) -> Any:
        try:
            answer = self.function(trial.parameters | trial.context)
        except Exception as error:
            self.error = error
            raise
        if not is_by_name(answer):
            return {trial.wanted[0]: answer} if len(trial.wanted) == 1 else answer
        answer = dict(answer)
        if len(trial.wanted) == 1 and "sem" in answer.keys() - self.outcomes and not is_by_name(answer["sem"]):
            answer["sem"] = {trial.wanted[0]: answer["sem"]}
        return answer

    def raise_error(self, trial: Trial) -> None:
        """Called once a shot is stored, so that a mistake in the function is seen at once."""
        if self.error:
            raise self.error
