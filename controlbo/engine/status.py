"""Where a campaign stands."""

from collections import Counter
from copy import deepcopy
from typing import Any, get_args

from controlbo.engine.planner import Planner
from controlbo.engine.waiting import refusals
from controlbo.results import Achievements, Status, Verdict
from controlbo.spec import Config
from experiments_db.queries.corrected import corrected_shots
from experiments_db.queries.history import History
from experiments_db.storage.datasets import all_datasets
from experiments_db.storage.trial_cache import proposed_at
from experiments_db.vocabulary.columns import VIOLATION
from experiments_db.vocabulary.notebooks import html_table
from experiments_db.vocabulary.records import OPEN, State, Trial


def status_of(config: Config, planner: Planner, history: History, model: str | None, achieved: Achievements) -> Status:
    """`model` is the hash of the trained one, if any."""
    trials, gate = planner.log.all(), planner.keeper.gate()
    # An excluded shot counts for nothing else, but it stays on record as a violation.
    columns = history.columns(config.name) if config.critical else {}
    broke = columns["shot"][columns[VIOLATION]].tolist() if VIOLATION in columns else []
    danger = gate.record.danger(gate.machine)
    # Recorded shots are replayed as they are, off the steps or not.
    refused = {} if config.adapter.kind == "replay" else refusals(gate, trials)
    outdated = outdated_proposals(history, config.name, trials)
    stale = len(trials) in broke or _changed_goal(history, config.name, len(trials))
    states = Counter(trial.state for trial in trials)
    return {
        "name": config.name,
        "database": history.store.name,
        "method": config.method.kind,
        "adapter": config.adapter.kind,
        "datasets": dict(sorted(history.sizes().items(), key=lambda item: item[0] == config.name)),
        "model": model,
        "trials": {state: states[state] for state in get_args(State) if states[state] or state != "stopped"},
        "open": [
            _open(trial, refused.get(trial.id), outdated.get(trial.id)) for trial in trials if trial.state in OPEN
        ],
        "machine": gate.machine.position(),
        "violations": broke,
        "unacknowledged": [shot.trial for shot in gate.record.unacknowledged()],
        "not_back_from": danger.trial if danger else None,
        "expected_gain": None if stale else planner.expected_gain(),
        **achieved,
    }


def outdated_proposals(history: History, campaign: str, trials: list[Trial]) -> dict[int, str]:
    """Says of each waiting trial why its prediction no longer holds."""
    waiting = [trial.id for trial in trials if trial.state == "proposed"]
    changed = {number: _changed_goal(history, campaign, number) for number in waiting}
    return _corrected_since(history, campaign, waiting) | {number: why for number, why in changed.items() if why}


def _changed_goal(history: History, campaign: str, number: int) -> str | None:
    for name, then in history.log(campaign).declared_at(number).get("outcomes", {}).items():
        now = history.problem.outcomes.get(name)
        for key in ("target", "weight") if now else ():
            if then.get(key) != getattr(now, key):
                return f"the {key} of {name} has changed since it was proposed"
    return None


def _corrected_since(history: History, campaign: str, waiting: list[int]) -> dict[int, str]:
    with history.store.reading() as connection:
        first = proposed_at(connection, campaign, waiting[0]) if waiting else None
        imported = {name for name, one in all_datasets(connection).items() if one.kind == "imported"} if first else ()
        made = corrected_shots(connection, first) if first else []
        if not (made := [one for one in made if one.dataset == campaign or one.dataset in imported]):
            return {}
        dataset, shot, when, _ = made[-1]
        older = [number for number in waiting if (proposed_at(connection, campaign, number) or when) < when]
    which = f"trial {shot}" if dataset == campaign else f"shot {shot} of {dataset}"
    return dict.fromkeys(older, f"{which} was corrected after it was proposed")


def _open(trial: Trial, refusal: Verdict | None, outdated: str | None) -> dict[str, Any]:
    shown = deepcopy(trial.to_json()) | {"state": trial.state}
    if outdated:
        shown["outdated"] = outdated
    if refusal:
        shown |= {"refused": [reason.text for reason in refusal.reasons], "prediction": {}}
    return shown


def campaign_table(config: Config, status: Status) -> str:
    """For a notebook."""
    rows = [
        ["Method", status["method"]],
        ["Parameters", ", ".join(config.parameters)],
        ["Goals", ", ".join(f"{config.outcomes[name].goal} {name}" for name in config.goals) or "a map"],
        ["Shots", ", ".join(f"{count:,} in {name}" for name, count in status["datasets"].items()) or "none"],
        ["Trials", ", ".join(f"{count} {state}" for state, count in status["trials"].items() if count) or "none"],
    ]
    if seen := status["best_shot"]:
        values = ", ".join(f"{name} = {value}" for name, value in (seen["outcomes"] | seen["parameters"]).items())
        rows.append(["Best shot", f"trial {seen['trial']}: {values}"])
    if status["violations"]:
        rows.append(["Violations", ", ".join(f"trial {number}" for number in status["violations"])])
    return html_table(f"Campaign {status['name']}", ["", ""], rows)
