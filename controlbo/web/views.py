"""Gives the page the presentation's views as JSON."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from controlbo.presentation.answer import Answer
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.one_shot import one_shot
from controlbo.presentation.parts import Section
from controlbo.presentation.views import ANSWERS, charted_views
from controlbo.web.bodies import ViewQuery
from controlbo.web.gallery import Gallery, Listed, listed
from controlbo.web.served import ServedCampaign
from experiments_db.vocabulary.entries import require_known
from experiments_db.vocabulary.errors import ControlboError, StoreError

ANSWER = "answer"  # the top of the report, which every kind has


def view(campaign: ServedCampaign, gallery: Gallery, name: str, query: ViewQuery) -> dict[str, Any] | None:
    """Gives None where the view does not apply, and {"why": ...} where it cannot be made yet."""
    views = charted_views(campaign.kind)
    require_known([name], [ANSWER, *views], "a view")

    def make(inputs: Inputs) -> Section | Answer | None:
        if name == ANSWER:
            return ANSWERS[campaign.kind.answer](inputs)
        return views[name].make(inputs, **query.model_dump(include=set(views[name].picks)))

    return _remembered(campaign, gallery, f"view {name}", make, query)


def shot_view(campaign: ServedCampaign, gallery: Gallery, dataset: str, number: int) -> dict[str, Any]:
    shot = campaign.shot(number, dataset)
    found = _remembered(campaign, gallery, "shot", lambda inputs: one_shot(inputs, shot), ViewQuery(), dataset, number)
    return {**(found or {}), "values": shot.values}


def _remembered(
    campaign: ServedCampaign,
    gallery: Gallery,
    name: str,
    make: Callable[[Inputs], Section | Answer | None],
    query: ViewQuery,
    *arguments: object,
) -> dict[str, Any] | None:
    def made() -> tuple[dict[str, Any] | None, list[Listed]]:
        try:
            found = make(campaign.inputs(query.context or {}))
        except StoreError:
            raise
        except ControlboError as why:
            return {"why": str(why)}, []
        if not isinstance(found, Section):
            return asdict(found) if found else None, []
        return vars(found) | {"tables": [vars(table) for table in found.tables]}, listed(found.charts)

    shown, charts = campaign.remembered(name).get(made, query, *arguments)
    return shown and shown | {"charts": gallery.offer(charts)}
