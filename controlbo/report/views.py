"""The views of the report. To add one, write a function of the `ReportInputs`, list it here, and name it in a kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from controlbo.report import answer, beliefs, bilevel, checks, comparisons, listings, policies, shots, waveforms
from controlbo.report.drawing import house_style
from controlbo.report.inputs import ReportInputs
from controlbo.report.parts import Chart, Section
from experiments_db.vocabulary.errors import ControlboError, warn


@dataclass(frozen=True)
class View:
    """`make` gives None where the view does not apply, and raises `Unavailable` where it cannot be made yet."""

    name: str
    title: str
    make: Callable[[ReportInputs], Section | None]

    def name_of(self, chart: Chart) -> str:
        return f"{self.name}: {chart.subject}" if chart.subject else self.name


# By the names that each kind of method lists in its `views`.
ANSWERS = {"best setting": answer.answer, "leader and follower": bilevel.answer, "policy": policies.answer}
VIEWS = {
    "violations": View("violations", "Violations of critical constraints", listings.violations),
    "trade-offs": View("trade-offs", "Trade-offs between the goals", beliefs.trade_offs),
    "replies": View("replies", "The follower's reply, and what it leaves the leader", bilevel.replies),
    "queries": View("queries", "Queries and recommendations", bilevel.queries),
    "training": View("training", "Training", policies.training),
    "choices": View("choices", "What the policy chooses", policies.choices),
    "outcomes": View("outcomes", "Outcome by shot", shots.outcome_by_shot),
    "outcomes and the best": View("outcomes", "Outcome by shot", partial(shots.outcome_by_shot, best_so_far=True)),
    "delivery": View("delivery", "Commanded against measured", shots.commanded_and_measured),
    "waveforms": View("waveforms", "Waveforms, commanded and measured", waveforms.commanded_and_measured),
    "slices": View("slices", "Prior and posterior", beliefs.slices),
    "importance": View("importance", "Which inputs matter", beliefs.importance),
    "predictions": View("predictions", "Predicted against observed", checks.stored_or_validated_predictions),
    "stored predictions": View("predictions", "Predicted against observed", checks.stored_predictions),
    "rollouts": View("rollouts", "Rollouts against recorded traces", checks.rollouts),
    "regret": View("regret", "Regret in replays", comparisons.regret),
    "simulations": View("simulations", "Simulated campaigns", comparisons.simulated_campaigns),
    "shots": View("shots", "Latest shots", listings.latest_shots),
    "corrections": View("corrections", "Corrections", listings.corrections),
    "campaign": View("campaign", "The campaign", listings.declarations),
    "campaign and actions": View("campaign", "The campaign", policies.declarations),
}


def sections(inputs: ReportInputs) -> Iterator[tuple[View, Section | str]]:
    """Each view that applies, with its section or the reason why it has none. Call it inside `house_style`."""
    views = [VIEWS[name] for name in inputs.kind.views]
    if inputs.since:
        views = [View("shots", "The day's shots", listings.latest_shots), *(v for v in views if v.name != "shots")]
    for done, view in enumerate(views):
        inputs.progress("Drawing", done, len(views))
        try:
            section: Section | str | None = view.make(inputs)
        except Exception as error:  # the other views are still worth having
            section = excuse(error)
        if section is not None:
            yield view, section
    inputs.progress("Drawing", len(views), len(views))


def excuse(error: Exception) -> str:
    if isinstance(error, ControlboError):
        return " ".join(str(error).split())
    why = " ".join(f"This could not be made ({type(error).__name__}: {error!s:.200}).".split())
    warn(f"A part of the report is missing. {why}")
    return why


def figures(inputs: ReportInputs) -> dict[str, Figure]:
    with house_style():
        made = [(view, section) for view, section in sections(inputs) if isinstance(section, Section)]
    return {view.name_of(chart): chart.figure for view, section in made for chart in section.charts}
