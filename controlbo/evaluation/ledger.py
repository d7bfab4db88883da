"""Keeps runs in the database as they arrive, so that a comparison resumes, and keeps its summary for the report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from controlbo.evaluation.fanout import Workers
from controlbo.evaluation.fingerprint import digest, software_digest
from controlbo.progress import Progress
from experiments_db.artifacts import artifact_details, save_artifact
from experiments_db.errors import StoreError, warn
from experiments_db.records import Artifact
from experiments_db.schema import from_json, to_json
from experiments_db.store import Store

REPLAY_ARTIFACT = "replay"
SIMULATION_ARTIFACT = "simulation"

Run = dict[str, Any]
Shared = TypeVar("Shared")


@dataclass
class Ledger:
    store: Store
    campaign: str
    settings: str  # a digest of today's campaign file and model, which tells the report if a summary is older
    workers: Workers
    progress: Progress
    _writable: bool = True

    def runs(
        self,
        doing: str,
        function: Callable[[Shared, tuple[Any, ...]], Run],
        shared: Shared,
        fingerprints: Mapping[str, str],
        seeds: Sequence[int],
        *options: object,
    ) -> dict[str, list[Run]]:
        """Each method's runs, by seed: `function(shared, (method, seed, *options))`, unless that is stored."""
        kinds = {
            (method, seed, *options): f"run {digest(software_digest(), function.__name__, own, seed, options)}"
            for method, own in fingerprints.items()
            for seed in seeds
        }
        done = {task: run for task, kind in kinds.items() if (run := artifact_details(self.store, self.campaign, kind))}
        doing += f", with {len(done)} of {len(kinds)} runs stored earlier" if done else ""
        self.progress(doing, len(done), len(kinds))
        with closing(self.workers.map(function, shared, [task for task in kinds if task not in done])) as arrivals:
            for task, run in arrivals:
                done[task] = from_json(to_json(run))  # as it will be read back
                self._keep(kinds[task], run)
                self.progress(doing, len(done), len(kinds))
        return {method: [done[method, seed, *options] for seed in seeds] for method in fingerprints}

    def conclude(self, kind: str, result: dict[str, Any]) -> dict[str, Any]:
        details = {"settings": self.settings, "result": result}
        if to_json(artifact_details(self.store, self.campaign, kind)) != to_json(details):
            self._keep(kind, details)
        return result

    def _keep(self, kind: str, details: dict[str, Any]) -> None:
        if not self._writable:
            return
        try:
            save_artifact(self.store, self.campaign, kind, Artifact(b"", details))
        except StoreError as error:
            self._writable = False
            warn(f"The runs go on without being stored, so they cannot resume or be reported. {error}")
