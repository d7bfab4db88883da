"""The views of a campaign. To add one, write a function of the `Inputs`, list it here, and name it in a kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from controlbo.kinds.base import Kind
from controlbo.presentation import answer
from controlbo.presentation.charts import Chart
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.parts import Section
from controlbo.presentation.views import beliefs, bilevel, checks, comparisons, listings, policies, shots, traces
from experiments_db.vocabulary.errors import ControlboError, warn


@dataclass(frozen=True)
class View:
    """`make` gives None where the view does not apply, and raises `Unavailable` where it cannot be made yet."""

    name: str
    title: str
    make: Callable[..., Section | None]
    picks: tuple[str, ...] = ()  # further arguments of `make`, which a reader may choose
    charted: bool = True

    def name_of(self, chart: Chart) -> str:
        return f"{self.name}: {chart.subject}" if chart.subject else self.name


# By the names that each kind of method lists in its `views`.
ANSWERS = {"best setting": answer.answer, "leader and follower": bilevel.answer, "policy": policies.answer}
VIEWS = {
    "violations": View("violations", "Violations of critical constraints", listings.violations, charted=False),
    "trade-offs": View("trade-offs", "Trade-offs between the goals", beliefs.trade_offs),
    "replies": View("replies", "The follower's reply, and what it leaves the leader", bilevel.replies),
    "queries": View("queries", "Queries and recommendations", bilevel.queries),
    "training": View("training", "Training", policies.training),
    "choices": View("choices", "What the policy chooses", policies.choices),
    "outcomes": View("outcomes", "Outcome by shot", shots.outcomes),
    "outcomes and the best": View("outcomes", "Outcome by shot", partial(shots.outcomes, best_so_far=True)),
    "parameters": View("parameters", "Setting by shot", shots.parameters),
    "delivery": View("delivery", "Commanded against measured", shots.delivery),
    "traces": View("traces", "A shot's traces", traces.latest, ("shot",)),
    "waveforms": View("waveforms", "Waveforms, commanded and measured", traces.waveforms),
    "slices": View("slices", "Prior and posterior", beliefs.slices),
    "map": View("map", "A map of the model", beliefs.contour, ("x", "y", "outcome")),
    "importance": View("importance", "Which inputs matter", beliefs.importance),
    "predictions": View("predictions", "Predicted against observed", checks.stored_or_validated_predictions),
    "stored predictions": View("predictions", "Predicted against observed", checks.stored_predictions),
    "rollouts": View("rollouts", "Rollouts against recorded traces", traces.rollouts),
    "regret": View("regret", "Regret in replays", comparisons.regret),
    "simulations": View("simulations", "Simulated campaigns", comparisons.simulated_campaigns),
    "shots": View("shots", "Latest shots", listings.latest_shots, charted=False),
    "corrections": View("corrections", "Corrections", listings.corrections, charted=False),
    "campaign": View("campaign", "The campaign", listings.declarations, charted=False),
    "campaign and actions": View("campaign", "The campaign", policies.declarations, charted=False),
}


def charted_views(kind: Kind) -> dict[str, View]:
    return {view.name: view for view in map(VIEWS.__getitem__, kind.views) if view.charted}


def sections(inputs: Inputs, views: list[View]) -> Iterator[tuple[View, Section | str]]:
    """Gives each view that applies, with its section or the reason why it has none."""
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
    warn(f"A view is missing. {why}")
    return why
