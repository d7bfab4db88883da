"""The page's views, which a kind of method chooses by the names that it lists for the report."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from controlbo.kinds.base import Kind
from controlbo.report.views import ANSWERS
from controlbo.web.bodies import ViewQuery
from controlbo.web.served import ChartInputs, ServedCampaign
from controlbo.web.views import beliefs, bilevel, policies, shots
from controlbo.web.views.charts import Figure
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError, nearest


class View(NamedTuple):
    """`make` gives None where the view does not apply, and raises `ControlboError` where it cannot be made yet."""

    title: str
    listed_as: tuple[str, ...]  # in the `views` of the kinds that have it
    make: Callable[[ChartInputs, ViewQuery], Figure | None]


BEST_SO_FAR = "outcomes and the best"
ANSWER = "answer"  # the top of the report, which every kind has
VIEWS = {
    "outcomes": View(
        "Outcomes by shot",
        ("outcomes", BEST_SO_FAR),
        lambda inputs, _: shots.outcomes(inputs, BEST_SO_FAR in inputs.kind.views),
    ),
    "parameters": View("Parameters by shot", ("delivery",), lambda inputs, _: shots.parameters(inputs)),
    "pareto": View("The Pareto front", ("trade-offs",), lambda inputs, _: beliefs.pareto_front(inputs)),
    "slices": View("Slices of the model", ("slices",), lambda inputs, _: beliefs.slices(inputs)),
    "contour": View("A map of the model", ("slices",), beliefs.contour),
    "queries": View("Queries and recommendations", ("queries",), lambda inputs, _: bilevel.queries(inputs)),
    "replies": View("The follower's reply", ("replies",), lambda inputs, _: bilevel.replies(inputs)),
    "training": View("Training", ("training",), lambda inputs, _: policies.training(inputs)),
    "choices": View("What the policy chooses", ("choices",), lambda inputs, _: policies.choices(inputs)),
    "traces": View("The last shot's traces", ("rollouts",), lambda inputs, _: shots.traces(inputs)),
}


def views_of(kind: Kind) -> list[dict[str, str]]:
    return [{"name": name, "title": one.title} for name, one in VIEWS.items() if set(one.listed_as) & set(kind.views)]


def view(campaign: ServedCampaign, name: str, query: ViewQuery) -> str:
    """JSON: null where it does not apply, and {"why": ...} where it cannot be made yet."""
    if name not in (names := [ANSWER, *(one["name"] for one in views_of(campaign.kind))]):
        raise InputError(f"This campaign has no view {name!r:.60}. {nearest(name, names)}")

    def made() -> Any:
        inputs = campaign.chart_inputs()
        try:
            found = ANSWERS[campaign.kind.answer](inputs) if name == ANSWER else VIEWS[name].make(inputs, query)
        except StoreError:
            raise
        except ControlboError as why:
            return {"why": str(why)}
        return found and asdict(found)

    return campaign.remembered(f"view {name}").get(lambda: json.dumps(made(), allow_nan=False), query)
