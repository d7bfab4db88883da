"""What the page shows of a campaign, apart from its views. Its size does not grow with the number of shots."""

from typing import Any

from controlbo.safety.retreat import way_back
from controlbo.web.served import ServedCampaign
from controlbo.web.views import views_of
from experiments_db.queries.exports import records
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Trial, in_order_of_time, whole
from experiments_db.vocabulary.tables import Settings

MAX_OPEN = 100
LATEST = 6
TABLES = ("parameters", "context", "outcomes")


def overview(campaign: ServedCampaign) -> dict[str, Any]:
    revision, config, status = campaign.revision(), campaign.config, campaign.status()
    trials, previous = campaign.planner.log.all(), campaign.gate().machine.setting
    # A shot of unknown fate comes first, then a run's proposal, and then those that people asked for.
    # One that the gate refuses comes last.
    waiting = [trials[one["id"] - 1] for one in status["open"]]
    refused = {one["id"]: one.get("refused", []) for one in status["open"]}
    waiting.sort(key=lambda trial: (trial.state != "running", bool(refused[trial.id]), not trial._driven))
    return {
        "revision": revision,
        "identity": campaign.identity(),
        "first_trial": campaign.trial_identity(1),  # which a fresh start changes
        "status": {**status, "open": len(waiting), "violations": status["violations"][-MAX_OPEN:]},
        "simulated": config.simulated,
        "asks": _proposes_settings(campaign),
        "views": views_of(campaign.kind),
        # Lists, since JavaScript would sort names that look like numbers.
        **{table: [_declared(*one) for one in getattr(config, table).items()] for table in TABLES},
        "limits": config.limits,
        "previous": dict(previous),
        "way_back": _way_back(campaign) if status["not_back_from"] else None,
        "usual_context": campaign.usual_context(),
        "open": [_open(campaign, trial, refused[trial.id]) for trial in waiting[:MAX_OPEN]],
        "latest": _latest(campaign, trials),
    }


def _declared(name: str, declared: Settings) -> dict[str, Any]:
    return {"name": name, **declared.model_dump(mode="json", exclude_none=True)}


def _proposes_settings(campaign: ServedCampaign) -> bool:
    try:
        campaign.kind.require_settings("ask")
    except InputError:
        return False
    return True


def _way_back(campaign: ServedCampaign) -> dict[str, Any]:
    try:
        return {"parameters": dict(way_back(campaign.gate()).setting)}
    except InputError as why:
        return {"why": str(why)}


def _open(campaign: ServedCampaign, trial: Trial, refused: list[str]) -> dict[str, Any]:
    return whole(trial) | {
        "prediction": {} if refused else trial.prediction,
        "identity": campaign.trial_identity(trial.id),
        "driven": trial._driven,
        "required": campaign.problem.required(trial.wanted),
        "broken": refused,
        "overridable": bool(refused) and trial._driven and campaign.judge(trial).overridable,
    }


def _latest(campaign: ServedCampaign, trials: list[Trial]) -> list[dict[str, Any]]:
    """Lists the last shots in time, newest first, with the outcomes of traces and formulas from the history."""
    ended = in_order_of_time([trial for trial in trials if trial.state in ("completed", "failed")])[::-1][:LATEST]
    rows = records(campaign.history(campaign.name).iloc[[trial.id - 1 for trial in ended]]) if ended else []
    return [
        whole(trial) | {"outcomes": {name: row[name] for name in campaign.problem.outcomes if row[name] is not None}}
        for trial, row in zip(ended, rows, strict=True)
    ]
