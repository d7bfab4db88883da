"""Where a campaign stands."""

from collections import Counter
from copy import deepcopy
from typing import get_args

from controlbo.engine.planner import Planner
from controlbo.engine.position import position
from controlbo.engine.violations import violations
from controlbo.results import Achievements, Status
from controlbo.settings import Config
from experiments_db.queries.history import History
from experiments_db.vocabulary.notebooks import html_table
from experiments_db.vocabulary.records import OPEN, State


def standing(config: Config, planner: Planner, history: History, model: str | None, achieved: Achievements) -> Status:
    """`model` is the hash of the trained one, if any."""
    trials = planner.log.all()
    broke = violations(history.columns(config.name)) if config.critical else []
    states = Counter(trial.state for trial in trials)
    return {
        "name": config.name,
        "database": history.store.name,
        "method": config.method.kind,
        "adapter": config.adapter.kind,
        "datasets": dict(sorted(history.sizes().items(), key=lambda item: item[0] == config.name)),
        "model": model,
        "trials": {state: states[state] for state in get_args(State)},
        "open": [deepcopy(trial.to_json()) | {"state": trial.state} for trial in trials if trial.state in OPEN],
        "machine": position(trials, planner.log.last_move()),
        "violations": broke,
        "expected_gain": None if len(trials) in broke else planner.expected_gain(),
        **achieved,
    }


def campaign_table(config: Config, status: Status) -> str:
    """For a notebook."""
    rows = [
        ["Method", status["method"]],
        ["Parameters", ", ".join(config.parameters)],
        ["Goals", ", ".join(f"{config.outcomes[name].goal} {name}" for name in config.goals)],
        ["Shots", ", ".join(f"{count:,} in {name}" for name, count in status["datasets"].items()) or "none"],
        ["Trials", ", ".join(f"{count} {state}" for state, count in status["trials"].items() if count) or "none"],
    ]
    if seen := status["best_shot"]:
        values = ", ".join(f"{name} = {value}" for name, value in (seen["outcomes"] | seen["parameters"]).items())
        rows.append(["Best shot", f"trial {seen['trial']}: {values}"])
    if status["violations"]:
        rows.append(["Violations", ", ".join(f"trial {number}" for number in status["violations"])])
    return html_table(f"Campaign {status['name']}", ["", ""], rows)
