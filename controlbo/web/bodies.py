"""What requests may hold. `Campaign` checks the values. No key names a file, and an unknown key is refused."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, Json, StrictInt

from controlbo import results
from experiments_db.vocabulary.errors import InputError

Values = dict[str, Any]  # by declared name


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Ask(Strict):
    context: Values | None = None
    fix: Values | None = None
    new: bool = False
    count: StrictInt | None = None


class Sheet(Ask):
    format: Literal["xlsx", "csv"] = "xlsx"


class Predict(Strict):
    parameters: Values
    context: Values | None = None


class Labels(Strict):
    measured: Values | None = None
    at_least: list[str] | str = []
    shot: StrictInt | str | None = None
    note: str | None = None
    key: str | None = None
    when: str | None = Field(default=None, description="When a shot of the past was fired, in ISO 8601.")


class Shot(Labels):
    outcomes: Values | None = None
    fired: Values | None = None


class Tell(Shot):
    sem: Values | None = None
    stopped: bool = False
    partial: bool = False


class Add(Labels):
    values: Values
    sem: Values | None = None
    partial: bool = False


class Fail(Shot):
    reason: str = Field(min_length=1)


class Amend(Strict):
    shot: StrictInt | str | None = None
    values: Values | None = None
    reason: str = ""
    dataset: str | None = None
    measured: Values | None = None
    at_least: list[str] | str = []
    exclude: bool | None = None
    note: str | None = None
    where: str | None = None


class Narrow(Strict):
    parameter: str
    low: float | str | None = None
    high: float | str | None = None


class Convert(Strict):
    name: str
    times: float | str | None = None
    plus: float | str = 0
    former: str | None = None


class Drop(Strict):
    dataset: str
    undo: bool = False


class Train(Strict):
    update: bool = False


class Collect(Strict):
    shots: StrictInt = 4000


class Typed(Strict):
    values: Values = Field(description="By column of the history")
    dataset: str | None = None
    shot: StrictInt | None = None


class Run(Strict):
    max_failures: StrictInt = Field(default=3, ge=1)
    max_violations: StrictInt = Field(default=1, ge=1)
    until: str | None = None
    finish: Literal["start", "best"] | None = None


class Verdict(BaseModel):
    """A verdict as the server gave it."""

    reasons: list[results.Reason]
    risk: float | None = Field(ge=0, le=1)

    def as_verdict(self) -> results.Verdict:
        return results.Verdict(self.reasons, self.risk)


class Fire(Strict):
    parameters: Values = Field(default={}, description="Changes to the proposal. They make a new trial.")
    shots: StrictInt = Field(default=1, ge=1, description="This one, and those that follow without a confirmation.")
    override: Verdict | None = Field(default=None, description="The verdict whose risk a person knowingly takes.")


class Apply(Strict):
    which: StrictInt | str | Values = Field(description='"start", "best", "safe", the id of a trial, or values by name')
    context: Values = {}
    expected: Values | None = Field(default=None, description="The move is refused unless it leads to this setting.")


class Setting(Strict):
    parameters: Values = Field(min_length=1)


class Acknowledge(Strict):
    trials: list[StrictInt] | None = Field(default=None, description="Those that were seen. Any other is a conflict.")


class VerdictQuery(Strict):
    parameters: Json[Values] | None = Field(default=None, description="Changes to the proposal, as a JSON object")


class BestQuery(Strict):
    context: list[str] = Field(default=[], description="NAME=VALUE, once for each")

    def by_name(self) -> dict[str, str]:
        values: dict[str, str] = {}
        for text in self.context:
            name, equals, value = text[1:].partition("`=") if text.startswith("`") else text.partition("=")
            if not equals or values.setdefault(name.strip(), value) != value:
                raise InputError(f"{text!r:.80} must have the form NAME=VALUE, once for each name.")
        return values


class HistoryQuery(Strict):
    dataset: str | None = None
    where: str | None = None
    columns: list[str] = Field(default=[], description="Names, with commas between them")
    sort: list[str] = Field(default=[], description="Likewise. A minus reverses")
    limit: int | None = None
    format: Literal["json", "csv", "parquet"] = "json"


class ViewQuery(Strict):
    context: Json[Values] | None = None
    x: str = ""
    y: str = ""
    outcome: str = ""
    shot: str = ""


class PictureQuery(Strict):
    width: float = Field(ge=2, le=30, description="In inches, beside type of 9.5 points")
    height: float = Field(ge=1, le=15)
    dark: bool = False
