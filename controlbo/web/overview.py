"""What the page shows of a campaign without a model. Its size does not grow with the number of shots."""

from itertools import islice
from typing import Any

from controlbo.web.replies import whole
from controlbo.web.served import ServedCampaign
from controlbo.web.views import views_of
from experiments_db.queries.exports import records
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.records import Trial
from experiments_db.vocabulary.tables import Settings

MAX_OPEN = 100
LATEST = 6
TABLES = ("parameters", "context", "outcomes")


def overview(campaign: ServedCampaign) -> dict[str, Any]:
    revision, config, status = campaign.revision(), campaign.config, campaign.status()
    trials, previous = campaign.planner.log.all(), campaign.planner.keeper.machine().setting
    # A shot of unknown fate comes first, then a run's proposal, and then those that people asked for.
    waiting = [trials[one["id"] - 1] for one in status["open"]]
    refused = {one["id"]: one.get("refused", []) for one in status["open"]}
    waiting.sort(key=lambda trial: (trial.state != "running", not trial._driven))
    return {
        "revision": revision,
        "status": {**status, "open": len(waiting), "violations": status["violations"][-MAX_OPEN:]},
        "simulated": config.simulated,
        "asks": _proposes_settings(campaign),
        "views": views_of(campaign.kind),
        # Lists, since JavaScript would sort names that look like numbers.
        **{table: [_declared(*one) for one in getattr(config, table).items()] for table in TABLES},
        "limits": config.limits,
        "previous": dict(previous),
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


def _open(campaign: ServedCampaign, trial: Trial, refused: list[str]) -> dict[str, Any]:
    return whole(trial) | {
        "driven": trial._driven,
        "required": campaign.problem.required(trial.wanted),
        "broken": refused,
    }


def _latest(campaign: ServedCampaign, trials: list[Trial]) -> list[dict[str, Any]]:
    """Newest first, with the outcomes that only the history has: those of traces and of formulas."""
    ended = list(islice((trial for trial in reversed(trials) if trial.state in ("completed", "failed")), LATEST))
    rows = records(campaign.history(campaign.name).iloc[[trial.id - 1 for trial in ended]]) if ended else []
    return [
        whole(trial) | {"outcomes": {name: row[name] for name in campaign.problem.outcomes if row[name] is not None}}
        for trial, row in zip(ended, rows, strict=True)
    ]
