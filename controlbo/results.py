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
    """Its probability of reaching the ceiling."""
    trust: float
    """From 0 to 1."""
    shift: dict[str, float]
    """The fitted shift of each parameter."""


class Unknown(TypedDict):
    """A constant of the prior model, with its 90% interval."""

    mean: float
    low: float
    high: float
    determined: bool
    """Whether the shots have at least halved that interval."""


class DatasetTrust(TypedDict):
    """How far another dataset is believed, from 0 to 1, and as what."""

    trust: float
    account: Literal["same", "related", "unrelated", "opposite"]


class NearShot(TypedDict):
    """A past shot near a setting. Its distance is in units of the declared ranges."""

    dataset: str
    shot: int
    distance: float
    outcome: float
    at_least: bool


class OtherReply(TypedDict):
    """Other parameters that the follower may reply with, their probability, and what the leader then gets."""

    parameters: dict[str, Any]
    chance: float
    leader_gets: float


class Reply(TypedDict):
    """How sure the follower's reply is, to a recommendation or to a given setting of the leader."""

    chance: float
    """The probability that it is within a tenth of each range of the one that is named."""
    leader_gets: Expected
    """The leader's goal, over all replies."""
    others: list[OtherReply]
    """Up to three other replies with a probability of 1% or more."""


class Prediction(TypedDict, total=False):
    """What the model expects of a setting. Each key is there only where it applies."""

    outcomes: dict[str, Expected]
    """By name. Single shots scatter more than these intervals."""
    success: Success
    """The probability of reaching the ceiling."""
    risk: dict[str, Risk]
    """For each constraint that has a `risk`."""
    feasible: float
    """The probability that all constraints hold: on average, or for critical ones in a single shot."""
    failure: float
    """The probability that the shot gives no result."""
    model: PriorAlone
    """What a prior model expects of the first goal."""
    models: dict[str, PriorAlone]
    """The same for each other outcome that has a prior."""
    unknowns: dict[str, Unknown]
    """The calibrated constants of a prior."""
    datasets: dict[str, DatasetTrust]
    """The trust in each other dataset, for the first goal."""
    delivered: dict[str, float]
    """What the hardware is expected to make of each parameter that it does not deliver as commanded."""
    corrections: list[str]
    """A sentence for each way in which shots are not taken at face value: drift, a warp, or outliers."""
    nearest: list[NearShot]
    """Three past shots."""
    nearest_of: str
    """The outcome that those show, if it is not the first goal."""
    note: str
    """Says so when there is no model yet, no feasible setting, or the proposal is a repeat."""
    levels: dict[str, dict[str, Any]]
    """In a bilevel campaign: the setting, split into `upper` and `lower`."""
    reply: Reply
    """In a bilevel campaign: how sure the follower's reply is."""
    observed: list[str]
    """The follower's parameters that are only expected, and that the shot is to report."""
    recommendation: dict[str, Any]
    """With a bilevel query: the setting that was believed best at that moment."""
    policy: str
    """The hash of the policy that steers an episode."""
    edited_from: int
    """The trial whose proposal a person edited into this one."""
    override: dict[str, Any]
    """If a person overrode the gate: the `risk` that they took, and the gate's `reasons`."""


class StateForecast(TypedDict):
    """A state at the steps still to come, with its 90% interval."""

    time: list[float]
    mean: list[float]
    low: list[float]
    high: list[float]


class Forecast(TypedDict):
    """What is expected of the rest of one shot. Its intervals hold 90%, and its times are on the campaign's clock."""

    time: float
    """Now."""
    outcomes: dict[str, Expected]
    """Here the interval holds 90% of single shots, and not 95% of their average."""
    events: dict[str, float]
    """By outcome, the probability that its event comes within the time that was asked for.

    It is 1 once the event has come. A time with a `ceiling` counts as an event.
    """
    states: dict[str, StateForecast]
    """The steps to come, if no event comes first. A profile is the mean of its channels."""
    success: NotRequired[dict[str, float]]
    """The `chance` that it reaches the goal's ceiling."""
    feasible: NotRequired[float]
    """The probability that this shot keeps all constraints."""
    note: NotRequired[str]
    """Which outcomes have no forecast, and which states have no sample yet."""


@dataclass(frozen=True)
class Best:
    """What the model believes is best."""

    parameters: dict[str, Any]
    context: dict[str, Any]
    prediction: Prediction
    pareto: list["Best"] = field(default_factory=list)
    """With several goals, the whole Pareto front. This setting is its most balanced member."""
    expected_gain: dict[str, float] | None = None
    """By goal, what further shots can still be expected to bring."""
    waveforms: dict[str, list[list[float]]] = field(default_factory=dict)
    """By name, the points as [seconds, value]."""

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
    """The name of a rule of the gate, and in words how a setting breaks it."""

    rule: Rule
    text: str


@dataclass(frozen=True)
class Verdict:
    """What the gate says of one setting at one moment."""

    reasons: list[Reason]
    """What speaks against it."""
    risk: float | None = None
    """The probability that it breaks a critical constraint, where a model can tell."""

    @property
    def passed(self) -> bool:
        """Whether nothing speaks against it."""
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
    """The trial with the best result that was seen."""

    trial: int
    parameters: dict[str, Any]
    outcomes: dict[str, float]


class Spending(TypedDict):
    """The runs of a multi-fidelity campaign, those at the target fidelity, and the part of the cost that those took."""

    runs: int
    runs_at_target: int
    at_target: float


class Achievements(TypedDict):
    best_shot: BestShot | None
    success_rate: float | None
    queries: NotRequired[dict[str, int]]
    """How many there were of each outcome, where each trial measures one."""
    cost: NotRequired[float]
    """Of the queries or runs so far."""
    spent: NotRequired[Spending]
    """Where there are fidelities."""


class TraceExtent(TypedDict):
    """The length of a trace. Its times are in seconds, on the file's clock."""

    samples: int
    start: float
    end: float


class FilePreview(TypedDict):
    """What a shot's file would tell of a trial."""

    trial: int
    machine: int | None
    """The machine's own number for the shot."""
    key: str | None
    outcomes: dict[str, Any]
    """With the file's undeclared values."""
    at_least: list[str]
    measured: dict[str, Any]
    traces: dict[str, TraceExtent]
    missing: list[str]
    """The outcomes that must be typed, unless the result is partial."""
    differing: list[str]
    """What the trial has otherwise, so that the file must replace it."""
    doubts: list[str]
    """Why it may be another shot's file."""


class Position(TypedDict):
    """Where the machine was left."""

    at: str
    """In words, such as "the start"."""
    parameters: dict[str, Any]
    certain: bool
    """False while a shot or a move to this setting has no known end."""


class Applied(Position):
    """Where a move has left the machine, and how many steps it took."""

    steps: int


class Status(Achievements):
    """Where a campaign stands."""

    name: str
    database: str
    method: str
    adapter: str
    datasets: dict[str, int]
    """The number of shots in each."""
    model: str | None
    """The hash of the trained model or policy."""
    trials: dict[str, int]
    """Their number in each state."""
    open: list[dict[str, Any]]
    """The proposed and running trials. One that may not be fired now has the reasons under `refused`."""
    machine: Position | None
    """Where it was left."""
    violations: list[int]
    """The trials that broke a critical constraint."""
    unacknowledged: list[int]
    """Those of them that keep `run` from firing."""
    not_back_from: int | None
    """A trial that was not safe, if the machine has not come back from it."""
    expected_gain: dict[str, float] | None
    """By goal, what further shots can be expected to bring, as of the latest proposal."""


class Scores(TypedDict):
    scoring: Literal["outcomes", "regret", "leader_gets", "log_error"]
    """What the methods are compared by."""
    objective: str
    paired_with: str
    """The first method named, from which the others' differences count."""
    methods: dict[str, Any]
    """By name: the mean of each score over the seeds, such as `mean_outcome`, `best_outcome`, `cumulative_regret`,
    `success_rate` and `feasible_rate`.

    `intervals` has their 95% Student intervals, which are None for one seed or where all runs give the same. `paired`
    has each one's `difference` and its `interval`. Each of the `runs` has its `seed`, `contexts` and `outcomes`, in a
    replay its `shots` and `regrets`, in a simulation its `parameters`, and with constraints `feasible`.
    """
    optimum: NotRequired[dict[str, Any]]
    """Under the scoring "regret"."""
    episodes: NotRequired[int]
    """Under the scoring "log_error"."""
    note: NotRequired[str]


class Replay(Scores):
    """A comparison of methods on recorded shots."""

    source: Literal["replay"]
    dataset: str
    pool: int
    """How many shots there were to pick from."""
    steps: int
    chronological: bool
    resampled: NotRequired[bool]
    """Whether the intervals come from further runs, each on a half of the pool."""


class Simulation(Scores):
    """A comparison of methods in campaigns on a simulator."""

    source: Literal["simulation"]
    simulated: bool
    adapter: str
    shots: int


Comparison = Replay | Simulation


class TrainedDynamics(TypedDict):
    """What a training of the dynamics model found."""

    trained: Literal["dynamics"]
    model: str
    datasets: list[str]
    shots: int
    left_out: int
    """Further shots, which lack an actuator or every state."""
    events: int
    step: float
    device: str
    validation: dict[str, Any]
    """Its figures on held-out shots."""
    unvaried: list[str]
    """The actuators that the archive never varied."""
    verdict: list[str]
    """Sentences on how far the model can be relied on."""
    map_error: NotRequired[float]
    new_shots: NotRequired[int]
    """Of an update."""


class Exported(TypedDict):
    """What a program must know to call an exported model. Times are in seconds."""

    file: str
    step: float
    steps: int
    """How many it was trained for."""
    states: dict[str, int]
    """The channels of each signal, in the order of the input."""
    actuators: dict[str, int]
    """Likewise."""
    events: dict[str, float]
    """How far each one's warning looks ahead."""
    memory: int
    """The size of its memory."""


class TrainedPolicy(TypedDict):
    """What a training of a policy found."""

    trained: Literal["policy"]
    model: str
    datasets: list[str]
    episodes: int
    scored_by: str
    chosen_epoch: int
    epochs: list[dict[str, Any]]
