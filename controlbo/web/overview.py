"""What the page shows of a campaign, apart from its views. Its size does not grow with the number of shots."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any, cast

from controlbo.presentation.facts import expectations, grounds, written
from controlbo.presentation.latest import remarks_on, title_of
from controlbo.presentation.views import charted_views
from controlbo.presentation.views.traces import planned
from controlbo.results import Prediction
from controlbo.safety.retreat import way_back
from controlbo.web.gallery import listed
from controlbo.web.notices import collected_warnings
from controlbo.web.served import ServedCampaign
from experiments_db.queries.exports import records
from experiments_db.vocabulary.columns import NOTE, REASON
from experiments_db.vocabulary.entries import checked_context
from experiments_db.vocabulary.errors import InputError
from experiments_db.vocabulary.problem import AT_LEAST, Problem
from experiments_db.vocabulary.records import ENDED, Trial, in_order_of_time, whole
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
    judged = {one["id"]: one for one in status["open"]}
    waiting.sort(key=lambda trial: (trial.state != "running", "refused" in judged[trial.id], not trial._driven))
    return {
        "revision": revision,
        "recorded": campaign.recorded(),
        "advice": campaign.advice(),
        "trains": bool(config.method.dynamics) or not config.parameters,
        "forecasts": bool(config.method.dynamics and config.parameters and status["model"]),
        "collects": config.adapter.kind in ("tokamak", "evolution"),
        "identity": campaign.identity(),
        "first_trial": campaign.trial_identity(1),  # which a fresh start changes
        "status": {**status, "open": len(waiting), "violations": status["violations"][-MAX_OPEN:]},
        "simulated": config.simulated,
        "asks": _proposes_settings(campaign),
        "views": [{"name": one.name, "title": one.title} for one in charted_views(campaign.kind).values()],
        # Lists, since JavaScript would sort names that look like numbers.
        **{table: [_declared(*one) for one in getattr(config, table).items()] for table in TABLES},
        "limits": config.limits,
        "previous": dict(previous),
        "way_back": _way_back(campaign) if config.critical else None,
        "usual_context": campaign.usual_context(),
        "open": [_open(campaign, trial, judged[trial.id]) for trial in waiting[:MAX_OPEN]],
        "latest": _latest(campaign, trials, list(status["datasets"])),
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


def outlook(problem: Problem, prediction: Prediction, waveforms: Mapping[str, Any]) -> dict[str, Any]:
    """Gives what a trial's card says of a setting."""
    expected = [asdict(fact) for fact in expectations(problem, prediction)]
    return {
        "expected": expected,
        "grounds": grounds(problem, prediction),
        "charts": listed(planned(problem, waveforms)),
    }


def _open(campaign: ServedCampaign, trial: Trial, judged: Mapping[str, Any]) -> dict[str, Any]:
    refused = judged.get("refused", [])
    prediction = {} if "outdated" in judged else judged["prediction"]
    with collected_warnings() as warnings, suppress(InputError):
        checked_context(campaign.config, trial.context)
    return whole(trial) | {
        **outlook(campaign.config, cast(Prediction, prediction), trial.waveforms),
        "prediction": prediction,
        "identity": campaign.trial_identity(trial.id),
        "driven": trial._driven,
        "required": campaign.problem.required(trial.wanted),
        "broken": refused,
        "outdated": judged.get("outdated"),
        "warnings": warnings,
        "overridable": bool(refused) and trial._driven and campaign.judge(trial).overridable,
    }


def _latest(campaign: ServedCampaign, trials: list[Trial], datasets: list[str]) -> list[dict[str, Any]]:
    """Lists the last trials in time, newest first, or until there are any, the last shots of the latest import."""
    config, imported = campaign.config, campaign.kind.history.imported()
    ended = in_order_of_time([trial for trial in trials if trial.state in ENDED])[::-1][:LATEST]
    if not (dataset := config.name if ended else next((name for name in imported[::-1] if name in datasets), None)):
        return []
    shots = campaign.kind.history.frame([dataset], own=config.name)
    chosen = shots.iloc[[trial.id - 1 for trial in ended]] if ended else shots[::-1][:LATEST]
    latest = []
    for row, remarks in zip(records(chosen), remarks_on(config, shots, chosen.index), strict=True):
        trial = trials[row["shot"] - 1] if ended else None
        predicted = trial.prediction.get("outcomes", {}) if trial and not trial.proposed else {}
        results = {name: row[name] for name in config.outcomes if row[name] is not None}
        latest.append(
            {
                "id": row["shot"],
                "dataset": dataset,
                "title": title_of(config, dataset, row["shot"]),
                "remarks": remarks + [row["state"]] * (row["state"] in ("failed", "stopped")),
                "notes": [str(row[key]) for key in (REASON, NOTE) if row.get(key)],
                "results": {name: "≥ " * bool(row.get(name + AT_LEAST)) + written(x) for name, x in results.items()},
                "expected": {name: written(predicted[name]["mean"]) for name in results if name in predicted},
            }
        )
    return latest
