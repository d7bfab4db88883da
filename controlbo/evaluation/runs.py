"""Keeps runs in the database as they arrive, so that a comparison resumes, and keeps its summary for the report."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from controlbo.evaluation.fanout import Workers
from controlbo.fingerprint import digest, software_digest
from controlbo.methods.protocols import Method
from controlbo.progress import Progress
from controlbo.results import Comparison
from controlbo.spec import Config
from experiments_db.storage.artifacts import artifact_details, latest_details, save_artifact
from experiments_db.storage.schema import from_json, to_json
from experiments_db.storage.store import Store
from experiments_db.vocabulary.errors import StoreError, warn
from experiments_db.vocabulary.records import Artifact

if TYPE_CHECKING:
    import pandas as pd


Run = dict[str, Any]
Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Contenders:
    """The methods to compare, and what they all start from."""

    config: Config
    warm_start: pd.DataFrame
    methods: Mapping[str, Method]
    fingerprints: Mapping[str, str]  # by method: of all that decides its runs
    candidates: pd.DataFrame | None = None  # the only settings that may be proposed
    folder: Path = Path()  # of the campaign file, beside which a plant's module may lie


@dataclass
class RunStore:
    store: Store
    campaign: str
    seeds: Sequence[int]
    workers: Workers
    progress: Progress
    _writable: bool = True

    def runs(
        self,
        doing: str,
        function: Callable[[Shared, tuple[Any, ...]], Run],
        shared: Shared,
        fingerprints: Mapping[str, str],
        *options: object,
    ) -> dict[str, list[Run]]:
        """Each method's runs, by seed: `function(shared, (method, seed, *options))`, unless that is stored."""
        kinds = {
            (method, seed, *options): f"run {digest(software_digest(), function.__name__, own, seed, options)}"
            for method, own in fingerprints.items()
            for seed in self.seeds
        }
        done = {task: run for task, kind in kinds.items() if (run := artifact_details(self.store, self.campaign, kind))}
        doing += f", with {len(done)} of {len(kinds)} runs stored earlier" if done else ""
        self.progress(doing, len(done), len(kinds))
        with closing(self.workers.map(function, shared, [task for task in kinds if task not in done])) as arrivals:
            for task, run in arrivals:
                done[task] = from_json(to_json(run))  # as it will be read back
                self._keep(kinds[task], run)
                self.progress(doing, len(done), len(kinds))
        return {method: [done[method, seed, *options] for seed in self.seeds] for method in fingerprints}

    def keep_summary(self, result: Comparison, settings: str) -> None:
        """The `settings` of the campaign file and its model tell the report later whether they have changed."""
        details = {"settings": digest(settings), "result": result}
        if to_json(artifact_details(self.store, self.campaign, result["source"])) != to_json(details):
            self._keep(result["source"], details)

    def _keep(self, kind: str, details: dict[str, Any]) -> None:
        if not self._writable:
            return
        try:
            save_artifact(self.store, self.campaign, kind, Artifact(b"", details))
        except StoreError as error:
            self._writable = False
            warn(f"The runs go on without being stored, so they cannot resume or be reported. {error}")


def summaries(store: Store, campaign: str, source: str, count: int, settings: str) -> list[tuple[Any, bool]]:
    """The latest summaries of a `source`, newest first, each with whether the `settings` have changed since."""
    found = []
    for stored in latest_details(store, campaign, source, count):
        result = stored["result"]
        # The first release stored neither tag.
        scoring = "log_error" if "episodes" in result else "regret" if "optimum" in result else "outcomes"
        found.append(({"source": source, "scoring": scoring} | result, stored["settings"] != digest(settings)))
    return found
