"""The views of the report, in order. To add one, write a function of the `Material` and list it here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import get_args

from matplotlib.figure import Figure

from controlbo.report import answer, beliefs, bilevel, checks, comparisons, listings, policies, shots
from controlbo.report.drawing import house_style
from controlbo.report.material import Family, Material
from controlbo.report.parts import Chart, Section
from experiments_db.errors import ControlboError, warn


@dataclass(frozen=True)
class View:
    """`make` gives None where the view does not apply, and raises `Unavailable` where it cannot be made yet."""

    name: str
    title: str
    make: Callable[[Material], Section | None]
    families: tuple[Family, ...] = get_args(Family)

    def name_of(self, chart: Chart) -> str:
        return f"{self.name}: {chart.subject}" if chart.subject else self.name


ANSWERS = {"gp": answer.answer, "bilevel": bilevel.answer, "episodic": policies.answer}
VIEWS = [
    View("trade-offs", "Trade-offs between the goals", beliefs.trade_offs, ("gp",)),
    View("replies", "The follower's reply, and what it leaves the leader", bilevel.replies, ("bilevel",)),
    View("queries", "Queries and recommendations", bilevel.queries, ("bilevel",)),
    View("training", "Training", policies.training, ("episodic",)),
    View("choices", "What the policy chooses", policies.choices, ("episodic",)),
    View("outcomes", "Outcome by shot", shots.outcome_by_shot),
    View("delivery", "Commanded against measured", shots.commanded_and_measured, ("gp", "bilevel")),
    View("slices", "Prior and posterior", beliefs.slices, ("gp",)),
    View("importance", "Which inputs matter", beliefs.importance, ("gp",)),
    View("predictions", "Predicted against observed", checks.predicted_and_observed, ("gp", "bilevel")),
    View("rollouts", "Rollouts against recorded traces", checks.rollouts),
    View("regret", "Regret in replays", comparisons.regret, ("gp", "bilevel")),
    View("simulations", "Simulated campaigns", comparisons.simulated_campaigns),
    View("shots", "Latest shots", listings.latest_shots),
    View("corrections", "Corrections", listings.corrections),
    View("campaign", "The campaign", listings.declarations),
]


def sections(material: Material) -> Iterator[tuple[View, Section | str]]:
    """Each view that applies, with its section or the reason why it has none. Call it inside `house_style`."""
    views = [view for view in VIEWS if material.family in view.families]
    for done, view in enumerate(views):
        material.progress("Drawing", done, len(views))
        try:
            section: Section | str | None = view.make(material)
        except Exception as error:  # the other views are still worth having
            section = excuse(error)
        if section is not None:
            yield view, section
    material.progress("Drawing", len(views), len(views))


def excuse(error: Exception) -> str:
    if isinstance(error, ControlboError):
        return " ".join(str(error).split())
    why = " ".join(f"This could not be made ({type(error).__name__}: {error!s:.200}).".split())
    warn(f"A part of the report is missing. {why}")
    return why


def figures(material: Material) -> dict[str, Figure]:
    with house_style():
        made = [(view, section) for view, section in sections(material) if isinstance(section, Section)]
    return {view.name_of(chart): chart.figure for view, section in made for chart in section.charts}
