"""The views of the report, in order. To add one, write a function of the `Material` and list it here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from controlbo.report import beliefs, checks, comparisons, listings, shots
from controlbo.report.drawing import house_style
from controlbo.report.material import Material
from controlbo.report.parts import Chart, Section
from experiments_db.errors import ControlboError, warn


@dataclass(frozen=True)
class View:
    """`make` gives None where the view does not apply, and raises `Unavailable` where it cannot be made yet."""

    name: str
    title: str
    make: Callable[[Material], Section | None]
    needs_gp: bool = False

    def name_of(self, chart: Chart) -> str:
        return f"{self.name}: {chart.subject}" if chart.subject else self.name


VIEWS = [
    View("trade-offs", "Trade-offs between the goals", beliefs.trade_offs, needs_gp=True),
    View("outcomes", "Outcome by shot", shots.outcome_by_shot),
    View("delivery", "Commanded against measured", shots.commanded_and_measured),
    View("slices", "Prior and posterior", beliefs.slices, needs_gp=True),
    View("importance", "Which inputs matter", beliefs.importance, needs_gp=True),
    View("predictions", "Predicted against observed", checks.predicted_and_observed),
    View("rollouts", "Rollouts against recorded traces", checks.rollouts),
    View("regret", "Regret in replays", comparisons.regret),
    View("simulations", "Simulated campaigns", comparisons.simulated_campaigns),
    View("shots", "Latest shots", listings.latest_shots),
    View("corrections", "Corrections", listings.corrections),
    View("campaign", "The campaign", listings.declarations),
]


def sections(material: Material) -> Iterator[tuple[View, Section | str]]:
    """Each view that applies, with its section or the reason why it has none. Call it inside `house_style`."""
    views = [view for view in VIEWS if material.has_gp or not view.needs_gp]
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
