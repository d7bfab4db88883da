"""A campaign's trials, and the moves that their states may make."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from experiments_db.datasets import ensure_dataset, last_number
from experiments_db.errors import InputError
from experiments_db.records import OPEN, Origin, Result, State, Trial
from experiments_db.schema import datasets, from_json, shots, to_json, trials
from experiments_db.store import Store
from experiments_db.traces import write_traces

# For each state, those that may lead to it.
_COMES_FROM: dict[State, tuple[State, ...]] = {
    "running": ("proposed",),
    "completed": ("proposed", "running"),
    "failed": ("proposed", "running"),
    "abandoned": ("proposed",),
}
_JOINED = trials.join(shots).join(datasets)
_OF_CAMPAIGN = datasets.c.name == sa.bindparam("campaign")
_FROM_NUMBER = (
    sa.select(shots.c.number, trials.c.state, trials.c.driven, trials.c.proposal, trials.c.result, shots.c.id)
    .select_from(_JOINED)
    .where(_OF_CAMPAIGN, shots.c.number >= sa.bindparam("first"))
    .order_by(shots.c.number)
)


class TrialLog:
    """Reads and writes the trials of one campaign. Trials are numbered from 1, without gaps."""

    def __init__(self, store: Store, campaign: str) -> None:
        self._store = store
        self.campaign = campaign
        self._trials: list[Trial] = []
        self.shot_ids: list[int] = []

    def all(self, connection: sa.Connection | None = None) -> list[Trial]:
        """Every trial, in order. Finished ones never change, so they are read once."""
        if connection is None:
            with self._store.reading() as connection:
                return self.all(connection)
        known, ids = self._trials, self.shot_ids
        kept = next((i for i, trial in enumerate(known) if trial.state in OPEN), len(known))
        rows = connection.execute(_FROM_NUMBER, {"campaign": self.campaign, "first": kept + 1}).all()
        fresh = [
            Trial(number, state=state, _driven=driven, **from_json(proposal), **from_json(result))
            for number, state, driven, proposal, result, _ in rows
        ]
        self.shot_ids = ids[:kept] + [row.id for row in rows]
        self._trials = known = known[:kept] + fresh
        return known

    def get(self, number: int) -> Trial:
        known = self.all()
        if isinstance(number, bool) or number not in range(1, len(known) + 1):
            have = f"Its trials are 1 to {len(known)}." if known else "It has none yet: `ask` makes one."
            have = "Give the trial's id." if isinstance(number, Trial | str) else have
            raise InputError(f"The campaign {self.campaign!r} has no trial {number!r:.24}. {have}")
        return known[int(number) - 1]

    def memory(self, number: int) -> dict[str, Any]:
        """What the method stored with a trial."""
        query = sa.select(trials.c.memory).select_from(_JOINED).where(_OF_CAMPAIGN, shots.c.number == number)
        with self._store.reading() as connection:
            return dict(from_json(connection.scalar(query, {"campaign": self.campaign}) or "{}"))

    def add(self, trial: Trial, memory: Mapping[str, Any], settings: str, origin: Origin) -> bool:
        """Stores a proposal. False if someone else took its number first."""
        proposal = trial.to_json()
        del proposal["id"]
        with self._store.writing(self.campaign) as connection:
            dataset_id = ensure_dataset(connection, self.campaign, "campaign")
            if last_number(connection, dataset_id) != trial.id - 1:
                return False
            shot = {"dataset_id": dataset_id, "number": trial.id}
            row = {
                "shot_id": connection.execute(shots.insert().returning(shots.c.id), shot).scalar_one(),
                "state": "proposed",
                "origin": origin,
                "driven": trial._driven,
                "proposal": to_json(proposal),
                "result": "{}",
                "memory": to_json(memory),
                "settings": settings,
            }
            connection.execute(trials.insert(), row)
        return True

    def move(self, number: int, state: State, result: Result | None = None) -> bool:
        """Moves a trial to `state`, with its result. False if its present state does not allow that."""
        self.get(number)
        shot_id = self.shot_ids[int(number) - 1]
        result = result or Result()
        stored = {
            "outcomes": result.outcomes,
            "measured": result.measured,
            "at_least": sorted(result.at_least),
            "reason": result.failed,
        }
        update = trials.update().where(trials.c.shot_id == shot_id, trials.c.state.in_(_COMES_FROM[state]))
        with self._store.writing(self.campaign) as connection:
            if not connection.execute(update, {"state": state, "result": to_json(stored)}).rowcount:
                return False
            write_traces(connection, [(shot_id, result.traces)], source_id=None)
        return True
