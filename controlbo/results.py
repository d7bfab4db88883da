"""The shapes of what `Campaign` returns and `--json` prints. At run time a `TypedDict` is a plain dict."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from experiments_db.vocabulary.notebooks import html_table, setting_table


class Expected(TypedDict):
    """An outcome's average over many shots at one setting, with its 95% interval."""

    mean: float
    low: float
    high: float


class Success(TypedDict):
    """The chance of reaching the ceiling, with its 95% interval."""

    chance: float
    low: float
    high: float


class Risk(TypedDict):
    """The share of single shots that would break a constraint, with its 95% interval."""

    share: float
    low: float
    high: float
    allowed: float


class PriorAlone(TypedDict):
    """What a model of the machine expects by itself, and how far the shots bear it out."""

    expects: float
    chance: NotRequired[float]
    trust: float
    shift: dict[str, float]


class Unknown(TypedDict):
    """A constant of the prior model, with its 90% interval."""

    mean: float
    low: float
    high: float
    determined: bool  # whether the shots have at least halved that interval


class DatasetTrust(TypedDict):
    """How far another dataset is believed, and as what."""

    trust: float
    account: Literal["same", "related", "unrelated", "opposite"]


class NearShot(TypedDict):
    dataset: str
    shot: int
    distance: float  # in ranges
    outcome: float
    at_least: bool


class OtherReply(TypedDict):
    parameters: dict[str, Any]  # the follower's
    chance: float
    leader_gets: float


class Reply(TypedDict):
    """How sure the follower's reply is, to a recommendation or to a given setting of the leader."""

    chance: float  # that it is within a tenth of each range of the one that is named
    leader_gets: Expected  # of its goal, over all replies
    others: list[OtherReply]


class Prediction(TypedDict, total=False):
    """Each key is there only where it applies."""

    outcomes: dict[str, Expected]
    success: Success
    risk: dict[str, Risk]  # of each constraint that has one
    feasible: float
    failure: float
    model: PriorAlone  # of the first goal
    models: dict[str, PriorAlone]  # of the other outcomes
    unknowns: dict[str, Unknown]
    datasets: dict[str, DatasetTrust]
    delivered: dict[str, float]
    corrections: list[str]
    nearest: list[NearShot]
    nearest_of: str
    note: str
    levels: dict[str, dict[str, Any]]
    reply: Reply
    observed: list[str]  # the parameters that are only expected, and that the shot is to report
    recommendation: dict[str, Any]
    policy: str
    edited_from: int


class StateForecast(TypedDict):
    """A state at the steps still to come, with its 90% interval."""

    time: list[float]
    mean: list[float]
    low: list[float]
    high: list[float]


class Forecast(TypedDict):
    """What is expected of the rest of one shot. Its intervals hold 90%, and its times are on the campaign's clock."""

    time: float
    outcomes: dict[str, Expected]
    events: dict[str, float]  # the probability that each comes within the time that was asked for
    states: dict[str, StateForecast]
    success: NotRequired[dict[str, float]]  # its `chance`
    feasible: NotRequired[float]
    note: NotRequired[str]


@dataclass(frozen=True)
class Best:
    """What the model believes is best. With several goals, `pareto` holds the whole front."""

    parameters: dict[str, Any]
    context: dict[str, Any]
    prediction: Prediction
    pareto: list["Best"] = field(default_factory=list)
    expected_gain: dict[str, float] | None = None  # by goal: what further shots can still be expected to bring
    waveforms: dict[str, list[list[float]]] = field(default_factory=dict)  # points of [seconds, value]

    def _repr_html_(self) -> str:
        shown = setting_table(
            "Most balanced" if self.pareto else "Believed best", self.parameters | self.context, self.prediction
        )
        goals = self.prediction.get("outcomes", {})
        front = [
            [*one.parameters.values(), *(one.prediction["outcomes"][n]["mean"] for n in goals)] for one in self.pareto
        ]
        return shown + (html_table("The Pareto set", [*self.parameters, *goals], front) if front else "")


RISK_TOLERANCE = 0.001  # the last digit that is shown of a risk, by which a context's jitter may raise it

Rule = Literal[
    "declaration",  # bounds, choices, steps, limits, and constraints on a formula of the setting
    "max_change",
    "position",  # nothing says where the machine is
    "candidates",
    "repeats",
    "outdated",  # the file has changed what was said of a proposal
    "acknowledgement",
    "past",  # a new plan would change what a shot has already played
    "risk",  # of breaking a critical constraint. Only this rule and the next may be overridden
    "notable risk",  # no setting is safer, and yet it is too much for an unattended run
]


@dataclass(frozen=True)
class Reason:
    rule: Rule
    text: str


@dataclass(frozen=True)
class Verdict:
    """What the gate says of one setting at one moment."""

    reasons: list[Reason]  # against it
    risk: float | None = None  # the probability that it breaks a critical constraint, where a model can tell

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def overridable(self) -> bool:
        """Whether a person may fire it all the same, because only its risk speaks against it."""
        return bool(self.reasons) and all(reason.rule in ("risk", "notable risk") for reason in self.reasons)

    def allows(self, overridden: "Verdict | None") -> bool:
        """Says whether the shot may be fired: it has passed, or its risk is no worse than one that a person took."""
        if self.passed:
            return True
        if not (overridden and self.overridable and self._objections() <= overridden._objections()):
            return False
        return (self.risk or 0) <= (overridden.risk or 0) + RISK_TOLERANCE

    def _objections(self) -> set[str]:
        """Gives the reasons without their probabilities, which are compared as numbers."""
        return {re.sub(r"[\d.]+%", "", reason.text) for reason in self.reasons}

    def __str__(self) -> str:
        return ", and ".join(reason.text for reason in self.reasons) or "it may be fired"


class Override(dict[str, Any]):
    """A setting that `confirm` gives back to have it fired in spite of its risk.

    With the `verdict` that the person was shown, it is not fired if the risk has grown since.
    """

    def __init__(self, parameters: Mapping[str, Any], verdict: Verdict | None = None) -> None:
        super().__init__(parameters)
        self.verdict = verdict


class BestShot(TypedDict):
    trial: int
    parameters: dict[str, Any]
    outcomes: dict[str, float]


class Spending(TypedDict):
    runs: int
    runs_at_target: int
    at_target: float  # the part of the cost that went to those


class Achievements(TypedDict):
    best_shot: BestShot | None
    success_rate: float | None
    queries: NotRequired[dict[str, int]]  # by outcome, where each trial measures one
    cost: NotRequired[float]
    spent: NotRequired[Spending]  # where there are fidelities


class TraceExtent(TypedDict):
    samples: int
    start: float  # s, on the file's clock
    end: float


class FilePreview(TypedDict):
    """What a shot's file would tell of a trial."""

    trial: int
    machine: int | None
    key: str | None
    outcomes: dict[str, Any]  # with its undeclared values
    at_least: list[str]
    measured: dict[str, Any]
    traces: dict[str, TraceExtent]
    missing: list[str]  # outcomes that must be typed, unless the result is partial
    differing: list[str]  # what the trial has otherwise, so that the file must replace it
    doubts: list[str]  # why it may be another shot's file


class Position(TypedDict):
    """Where the machine was left."""

    at: str  # in words, such as "the start"
    parameters: dict[str, Any]
    certain: bool  # False while a shot or a move to this setting has no known end


class Applied(Position):
    steps: int


class Status(Achievements):
    name: str
    database: str
    method: str
    adapter: str
    datasets: dict[str, int]
    model: str | None
    trials: dict[str, int]
    open: list[dict[str, Any]]  # a proposal that may not be fired now has the reasons under `refused`
    machine: Position | None
    violations: list[int]  # the trials that broke a critical constraint
    unacknowledged: list[int]  # those of them that keep `run` from firing
    not_back_from: int | None  # a trial that was not safe, if the machine has not come back from it
    expected_gain: dict[str, float] | None  # by goal, as of the latest proposal


class Scores(TypedDict):
    scoring: Literal["outcomes", "regret", "leader_gets", "log_error"]
    objective: str
    paired_with: str
    methods: dict[str, Any]  # by name: the mean of each score, `intervals`, `paired` differences, and the `runs`
    optimum: NotRequired[dict[str, Any]]  # under "regret"
    episodes: NotRequired[int]  # under "log_error"
    note: NotRequired[str]


class Replay(Scores):
    source: Literal["replay"]
    dataset: str
    pool: int
    steps: int
    chronological: bool
    resampled: NotRequired[bool]  # whether the intervals come from further runs, each on a half of the pool


class Simulation(Scores):
    source: Literal["simulation"]
    simulated: bool
    adapter: str
    shots: int


Comparison = Replay | Simulation


class TrainedDynamics(TypedDict):
    trained: Literal["dynamics"]
    model: str
    datasets: list[str]
    shots: int
    left_out: int  # further shots, which lack an actuator or every state
    events: int
    step: float
    device: str
    validation: dict[str, Any]
    unvaried: list[str]  # actuators
    verdict: list[str]
    map_error: NotRequired[float]
    new_shots: NotRequired[int]  # of an update


class Exported(TypedDict):
    """What a program must know to call an exported model. Times are in seconds."""

    file: str
    step: float
    steps: int  # that it was trained for
    states: dict[str, int]  # the channels of each signal, in the order of the input
    actuators: dict[str, int]
    events: dict[str, float]  # how far each one's warning looks ahead
    memory: int  # its size


class TrainedPolicy(TypedDict):
    trained: Literal["policy"]
    model: str
    datasets: list[str]
    episodes: int
    scored_by: str
    chosen_epoch: int
    epochs: list[dict[str, Any]]
