"""Trains a campaign's model of the shot, stores it, and turns it into a prior."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from controlbo.models.dynamics.archive import Archive, is_timed, load_archive
from controlbo.models.dynamics.rollout_map import RolloutMap
from controlbo.models.dynamics.sequences import shot_traces
from controlbo.progress import Progress
from controlbo.results import TrainedDynamics
from controlbo.settings import DYNAMICS_ARTIFACT, Dynamics
from controlbo.space.coordinates import Space
from experiments_db.queries.history import History
from experiments_db.queries.shot_traces import stored_zeros
from experiments_db.storage.artifacts import load_artifact, save_artifact
from experiments_db.storage.schema import to_json
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import Recorded
from experiments_db.vocabulary.records import Artifact, Trace

if TYPE_CHECKING:
    from controlbo.models.dynamics.shot_model import ShotModel

HELD_OUT = 0.075  # of the shots for early stopping, and as many again for the figures
FEW_EVENTS = 30
DEFAULT_REFERENCES = 8


class DynamicsTrainer:
    def __init__(self, history: History, campaign: str, dynamics: Dynamics) -> None:
        self._history, self._campaign, self._dynamics = history, campaign, dynamics
        self._problem = history.problem
        self._outcome = self._problem.outcomes[self._problem.goals[0]]

    def train(self, seed: int, progress: Progress) -> TrainedDynamics:
        dynamics, history = self._dynamics, self._history
        datasets = dynamics.train_on or history.imported(traced=True)
        archive = load_archive(history, dynamics, datasets)
        shots, sequences = archive.shots, archive.sequences
        numbers = {str(name): own["shot"].tolist() for name, own in shots.groupby("dataset", sort=False)}
        size = max(1, round(HELD_OUT * len(sequences)))
        earlier, later, latest = map(sequences.take, (slice(-2 * size), slice(-2 * size, -size), slice(-size, None)))
        events = int(earlier.happened.sum())
        details: dict[str, Any] = {
            "purpose": self._purpose(),
            "shots": numbers,
            "zeros": self._zeros_digest(numbers, self._problem.recorded),
            "sources": sorted(history.source_hashes(datasets)),
            "reference": _latest_whole_shots(archive),
            "events": events,
        }
        if events:
            self._references(details)  # a wrong reference should not cost a training run

        import torch

        from controlbo.models.dynamics import shot_model, training, validation

        device = shot_model.best_device()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed the GPUs too
            model = shot_model.ShotModel(archive.layout, dynamics.members, dynamics.width).to(device)
            training.fit_dynamics(model, earlier, later, dynamics.effort, np.random.default_rng(seed), progress)
            if events:
                training.fit_hazard(model, earlier, later, dynamics.effort, progress)
        details["validation"] = validation.validate(model, latest, hazard=bool(events))
        stored = save_artifact(history.store, self._campaign, DYNAMICS_ARTIFACT, model.to_artifact(details))
        report = TrainedDynamics(
            trained="dynamics",
            model=stored.sha256,
            datasets=datasets,
            shots=len(shots),
            events=int(sequences.happened.sum()),
            step=archive.layout.step,
            device=device.type,
            validation=details["validation"],
        )
        if not events:
            warn(f"{self._no_events()} Only the dynamics were fitted, and a multi-scale `ask` will refuse.")
        elif events < FEW_EVENTS:
            warn(f"The hazard was fitted on only {events} events, so expect little of it.")
        if events and self._steered():
            report["map_error"] = self._map(stored, progress, model).details["error"]
        return report

    def prior(self, progress: Progress, keep: bool = True) -> RolloutMap:
        """Without `keep`, rollouts that had to be made anew are not stored."""
        stored = load_artifact(self._history.store, self._campaign, DYNAMICS_ARTIFACT)
        if stored is None:
            raise InputError(f"The campaign {self._campaign!r} has an untrained model. Run `controlbo train` first.")
        if changed := [key for key, value in self._purpose().items() if stored.details["purpose"][key] != value]:
            raise InputError(
                f"The model was trained with other settings for {listing(changed)}. Run `controlbo train` again."
            )
        self.check_clock(stored.details)
        if not stored.details["events"]:
            raise InputError(f'{self._no_events()} Use kind = "gp", or train on shots with events.')
        if not self._steered():
            raise InputError("[method.dynamics]: no actuator has the name of a parameter, so the model cannot steer.")
        layout = stored.details["layout"]
        horizon = self._outcome.ceiling or layout["step"] * layout["steps"] * self._outcome.per_second
        return RolloutMap(self._map(stored, progress, keep=keep), horizon)

    def check_clock(self, details: dict[str, Any]) -> None:
        """Refuses a stored model if the zero of a shot that it learned from has moved since."""
        # A model that does not record its zeros counted from the first sample in the files of its day.
        trained = details.get("zeros") or self._zeros_digest(
            details["shots"], Recorded(start="first_sample"), set(details["sources"])
        )
        if trained != self._zeros_digest(details["shots"], self._problem.recorded):
            raise InputError(
                "The model was trained on other times: the zero of its shots has moved, with [recorded] start, its "
                "default, or a signal that was imported since. Run `controlbo train` again."
            )

    def _zeros_digest(self, numbers: dict[str, list[int]], recorded: Recorded, files: set[str] | None = None) -> str:
        digest = hashlib.sha256()
        for dataset, own in sorted(numbers.items()):
            zeros = stored_zeros(self._history.store, recorded, dataset, files)
            digest.update(to_json([zeros.get(number) or 0.0 for number in own]).encode())  # -0.0 is 0.0
        return digest.hexdigest()

    def _steered(self) -> bool:
        return any(p.numeric and name in self._dynamics.actuators for name, p in self._problem.parameters.items())

    def _purpose(self) -> dict[str, Any]:
        """The settings without which a stored model would answer another question."""
        objective = self._outcome.model_dump(include={"goal", "ceiling", "event"})
        return objective | self._dynamics.model_dump(include={"states", "actuators"})

    def _no_events(self) -> str:
        goal = self._problem.goals[0]
        if is_timed(self._problem):
            return f"The archive has no events of {goal} to learn from."
        return f"There are no events to learn from, since {goal} is not a time to maximize with an event or a ceiling."

    def _map(
        self, stored: Artifact, progress: Progress, model: "ShotModel | None" = None, keep: bool = True
    ) -> Artifact:
        """The rollouts for today's bounds and reference shots. They are made once, and stored."""
        box = [(name, v.numeric and v.bounds, v.log) for name, v in self._problem.inputs.items()]
        # A named reference need not be a training shot, so its zero can move while the model stays valid.
        clock = [self._problem.recorded.start] if self._dynamics.reference else []
        key = to_json([stored.sha256, box, self._dynamics.reference, *clock])
        kind = f"rollouts {hashlib.sha256(key.encode()).hexdigest()[:24]}"
        if found := load_artifact(self._history.store, self._campaign, kind):
            return found
        from controlbo.models.dynamics.rollouts import map_rollouts
        from controlbo.models.dynamics.shot_model import ShotModel

        references = self._references(stored.details)
        model = model or ShotModel.from_artifact(stored)
        made = map_rollouts(model, references, Space(self._problem), self._dynamics.effort, progress)
        return save_artifact(self._history.store, self._campaign, kind, made) if keep else made

    def _references(self, details: dict[str, Any]) -> list[dict[str, Trace]]:
        dynamics, shots = self._dynamics, self._history.frame()
        rows = []
        for entry in dynamics.reference or details["reference"]:
            dataset, _, number = str(entry).rpartition(":")
            fits = shots[(shots["shot"].astype(str) == number) & ((shots["dataset"] == dataset) | (not dataset))]
            if len(fits) > 1 and (trained := fits["dataset"].isin(list(details["shots"]))).any():
                fits = fits[trained]
            if len(fits) != 1:
                where = f"is in {listing(fits['dataset'])}" if len(fits) else "is not in the database"
                raise InputError(
                    f'[method.dynamics] reference: shot {entry} {where}. Name a shot as 4001 or "dataset:4001".'
                )
            rows.append(fits.index[0])
        chosen = shots.loc[list(dict.fromkeys(rows))]
        found = dict(shot_traces(self._history, chosen, dynamics.states, dynamics.actuators))
        if lacking := [number for row, number in enumerate(chosen["shot"]) if row not in found]:
            raise InputError(f"[method.dynamics] reference: shot {listing(lacking)} lacks an actuator or every state.")
        return [found[row] for row in range(len(chosen))]


def _latest_whole_shots(archive: Archive) -> list[str]:
    """The default references: those of the latest shots whose start state is known, or else the very last."""
    names = [
        f"{dataset}:{shot}" for dataset, shot in archive.shots[["dataset", "shot"]].to_numpy()[-DEFAULT_REFERENCES:]
    ]
    starts = archive.sequences.states[-DEFAULT_REFERENCES:, 0]
    return [name for name, start in zip(names, starts, strict=True) if not np.isnan(start).any()] or names[-1:]
