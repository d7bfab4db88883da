"""The shots since a moment, for the summary of one day."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from controlbo.evaluation.achievements import best_and_success
from experiments_db.queries.history import History
from experiments_db.queries.views import read_records
from experiments_db.storage.schema import datasets
from experiments_db.vocabulary.columns import VIOLATION


def shots_from(history: History, shots: pd.DataFrame, start: datetime) -> pd.DataFrame:
    """Trials count from when they ended or were proposed, and other shots from their first import."""
    names, first = shots["dataset"].unique().tolist(), f"{start.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}".zfill(20)
    with history.store.reading() as connection:
        trials, files = (read_records(connection, view, datasets.c.name.in_(names)) for view in ("trials", "sources"))
    times = dict(
        zip(zip(files["dataset"][::-1], files["shot"][::-1], strict=True), files["created_at"][::-1], strict=True)
    )
    times |= zip(zip(trials["dataset"], trials["shot"], strict=True), trials["changed_at"], strict=True)
    recent = [times.get(who, "") >= first for who in zip(shots["dataset"], shots["shot"], strict=True)]
    return shots[pd.Series(recent, shots.index, bool)]


def summary(history: History, campaign: str, shots: pd.DataFrame, start: datetime) -> dict[str, Any]:
    own, numbers = history.columns(campaign), shots["shot"].tolist()
    rows = [number - 1 for number in numbers]
    recent = {name: column[rows] for name, column in own.items()}
    judged = history.problem.goals and not history.problem.bilevel
    return {
        "time": start.isoformat(timespec="seconds"),
        "shots": numbers,
        "states": dict(Counter(shots["state"].fillna("imported"))),
        "violations": shots["shot"][shots[VIOLATION]].tolist() if VIOLATION in shots else [],
        **(best_and_success(history.problem, recent) if judged else {"best_shot": None, "success_rate": None}),
    }
