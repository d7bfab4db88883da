"""A person as the machine: `run` prompts for each context and each result."""

import re
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from adapters.live.prompts import nobody_there, prompt
from adapters.protocols import Setup, Unknown
from experiments_db.vocabulary.entries import checked_input, checked_measurement, require_known, with_errors
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Origin, Result, Trial
from experiments_db.vocabulary.tables import Settings

HELP = (
    'Answer with a number, with ">=4" for a lower bound, or with "fail REASON". Add ", NAME=VALUE" for measured inputs.'
)


class ManualSettings(Settings):
    """A person at the terminal, whom `run` prompts for each context and outcome."""

    kind: Literal["manual"] = "manual"

    def build(self, setup: Setup) -> "Manual":
        return Manual(setup)


class Manual:
    origin: Origin = "measured"

    def __init__(self, setup: Setup) -> None:
        self._setup, self._problem = setup, setup.problem

    def observe(self) -> dict[str, Any]:
        if nobody_there():
            raise InputError(
                "The manual adapter needs someone at the terminal. Use `ask` and `tell`, or set [adapter] kind."
            )
        try:
            return {
                name: prompt(f"Context {name}:", partial(checked_input, self._problem, name))
                for name in self._setup.observed
            }
        except EOFError:
            raise ControlboError("The input ended, so nothing more was fired.") from None

    def run(self, trial: Trial) -> Result:
        lines = self._lines(trial.parameters) + [f"  {name} = {points}" for name, points in trial.waveforms.items()]
        print(f"Trial {trial.id}. Take a shot with:", *lines, HELP, sep="\n", file=sys.stderr)
        outcomes: dict[str, Any] = {}
        measured: dict[str, Any] = {}
        at_least: list[str] = []
        for name in trial.wanted:
            try:
                answer = prompt(f"{name}:", partial(self._understand, name))
            except EOFError:
                raise Unknown(
                    f"the input ended before {name} was given" + f", after {outcomes}" * bool(outcomes)
                ) from None
            outcomes |= answer.outcomes
            measured |= answer.measured
            at_least += answer.at_least
            if answer.failed:
                break
        for name in () if answer.failed else self._problem.observed:
            try:
                measured[name] = measured[name] if name in measured else prompt(f"{name}:", partial(self._reply, name))
            except EOFError:
                raise Unknown(f"the input ended before {name} was given, after {outcomes | measured}") from None
        return Result(outcomes, measured, at_least, failed=answer.failed)

    def _reply(self, name: str, line: str) -> Any:
        return checked_input(self._problem, name, line)

    def apply(self, parameters: Mapping[str, Any]) -> None:
        print("Without taking a shot, set the machine to:", *self._lines(parameters), sep="\n", file=sys.stderr)
        try:
            done = prompt("Is it there? [y]es or [n]o:", _yes_or_no)
        except EOFError:
            done = False
        if not done:
            raise ControlboError("the operator did not confirm it")

    def _lines(self, parameters: Mapping[str, Any]) -> list[str]:
        return [f"  {name} = {value} {self._problem.inputs[name].unit}".rstrip() for name, value in parameters.items()]

    def _understand(self, name: str, line: str) -> Result:
        if failure := re.fullmatch(r"fail(?:ed)?\b[:\s]*(.*)", line, re.IGNORECASE):
            return Result(failed=failure[1] or "the operator said so")
        # A comma is a decimal mark, unless NAME= follows it.
        value, *rest = re.split(r",(?=[^,=]+=)", line)
        given = {key.strip(): text for key, _, text in (part.partition("=") for part in rest)}
        require_known(given, self._problem.inputs, "a parameter or a context")
        measured = {key: checked_input(self._problem, key, text) for key, text in given.items()}
        reading, error = checked_measurement(self._problem, name, value, f" {HELP}")
        return Result(with_errors({name: reading.value}, {name: error}), measured, [name] if reading.at_least else [])


def _yes_or_no(line: str) -> bool:
    if line.lower() not in ("", "y", "yes", "n", "no"):
        raise InputError("Answer y or n.")
    return not line.lower().startswith("n")
