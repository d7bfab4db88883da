"""Trains a campaign's model of the shot, or goes on from the stored one, and stores the result."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from controlbo.progress import Progress
from controlbo.results import TrainedDynamics
from controlbo.spec import DYNAMICS_ARTIFACT, Dynamics
from controlbo.surrogates.priors.dynamics import stored as storage
from controlbo.surrogates.priors.dynamics.archive import Archive, candidate_shots, load_archive
from controlbo.surrogates.priors.dynamics.carry_over import AT_MOST, scores_of
from controlbo.surrogates.priors.dynamics.prior import LearnedPriors, latest_whole_shots, references, require_steering
from controlbo.surrogates.priors.dynamics.recalibration import Recalibration
from controlbo.surrogates.priors.dynamics.rehearsal import rehearsals
from controlbo.surrogates.priors.dynamics.sequences import Sequences
from controlbo.surrogates.priors.dynamics.steering import Steering, variation
from controlbo.surrogates.priors.dynamics.stored import StoredModel
from controlbo.surrogates.priors.dynamics.verdict import verdict
from experiments_db.queries.history import History
from experiments_db.storage.artifacts import load_artifact, save_artifact
from experiments_db.vocabulary.errors import InputError, warn
from experiments_db.vocabulary.records import Array

if TYPE_CHECKING:
    from controlbo.surrogates.priors.dynamics.shot_model import ShotModel


@dataclass(frozen=True)
class DynamicsTrainer:
    history: History
    campaign: str
    dynamics: Dynamics
    progress: Progress
    slot: str = DYNAMICS_ARTIFACT  # the kind of artifact that the model is stored as

    def stored(self) -> StoredModel | None:
        found = load_artifact(self.history.store, self.campaign, self.slot)
        return StoredModel(found, self.history.problem, self.dynamics) if found else None

    def priors(self) -> LearnedPriors:
        if (stored := self.stored()) is None:
            raise InputError(f"The campaign {self.campaign!r} has an untrained model. Run `controlbo train` first.")
        stored.check(self.history)
        return LearnedPriors(stored, self.history, self.campaign, self.progress)

    def datasets(self) -> list[str]:
        return self.dynamics.train_on or self.history.imported(traced=True)

    def shots(self) -> pd.DataFrame:
        return candidate_shots(self.history, self.datasets(), self.campaign)

    def train(self, seed: int, shots: pd.DataFrame | None = None) -> TrainedDynamics:
        archive = load_archive(self.history, self.dynamics, self.shots() if shots is None else shots)
        self._refuse_a_step_back(archive)
        details = self._details(archive)
        with _seeded(seed):
            model, hindcasts, found = self._fitted(archive, details, np.random.default_rng(seed))
        return self._kept(model, details | found, hindcasts)

    def update(self, seed: int) -> TrainedDynamics:
        """Goes on with the shots that came since. Each is predicted first, so that it has a hindcast too."""
        before = self.priors()
        stored = before.stored
        if stored.format == 1:
            warn("The stored model is of an earlier format, which cannot be updated, so it is trained anew.")
            return self.train(seed)
        archive = load_archive(self.history, self.dynamics, self.shots(), stored.layout)
        if [one.name for one in archive.targets] != [one.name for one in stored.targets]:
            raise InputError(
                "The outcomes that can be learned have changed. Run `controlbo train` without `update=True`."
            )
        rows = self._learned(stored, archive)
        if not (new := rows < 0).any():
            warn("No shot with traces has come since the model was trained, so it stays as it is.")
            return _report(stored, self.history, before.map_error(), new_shots=0)
        details = self._details(archive)
        with _seeded(seed):
            from controlbo.surrogates.priors.dynamics import training, validation
            from controlbo.surrogates.priors.dynamics.shot_model import ShotModel

            model, shots, effort = ShotModel.from_stored(stored), archive.sequences, self.dynamics.effort
            followed = validation.Hindcast.of(model, shots.take(new), cross_validated=False)
            scores = scores_of(archive.recorded[new], followed.shots.states, followed.deviation)
            model.scores = np.concatenate([model.scores, scores])[-AT_MOST:]
            posed = self._rehearsals(archive, details, training.dynamics_folds(model, len(shots)) + len(shots) * new)
            paths = [validation.Hindcast.of(model, one.take(new), cross_validated=False) for one in posed]
            hindcasts = [own[rows] for own in stored.hindcasts()]
            for target, own, latest in zip(
                model.targets, hindcasts, validation.predictions(model, paths, False), strict=True
            ):
                own[new] = stored.recalibration(target).of(latest) if target.way == "hazard" else latest
            training.fit_dynamics(model, shots, effort, np.random.default_rng(seed), self.progress, new)
            values = any(target.way == "value" for target in model.targets)  # which alone learn from rollouts
            rolled_out = validation.Hindcast.of(model, posed[0], False).shots if values else shots
            training.fit_heads(model, shots, rolled_out, effort, self.progress, anew=False)
            training.fit_precursors(model, archive, hindcasts, effort, self.progress, anew=False)
        forward = (rows >= stored.details.get("forward_from", 0)) | new
        figures = stored.details["validation"] | _outcome_figures(archive, hindcasts, forward)
        figures["new"] = validation.state_figures(archive.layout, shots.take(new), followed, new[new])
        details |= {"validation": figures, "forward_from": int(forward.argmax())}
        details |= {"recalibrations": stored.details.get("recalibrations", {}), "forecasts": stored.forecasts}
        details |= {"straying": stored.details.get("straying")}
        return self._kept(model, details, hindcasts, before, int(new.sum()))

    def _learned(self, stored: StoredModel, archive: Archive) -> Array:
        """Gives each shot's place among those of the stored model, under any of its records, or else -1."""
        places = {shot: place for place, shot in enumerate(stored.shots)}
        for twin in self.history.twins(self.campaign).pairs:
            if (twin.dataset, twin.shot) in places:
                places.setdefault((self.campaign, twin.trial), places[twin.dataset, twin.shot])
        shots = zip(archive.shots["dataset"], archive.shots["shot"].tolist(), strict=True)
        return np.array([places.get(shot, -1) for shot in shots])

    def _rehearsals(self, archive: Archive, details: dict[str, Any], fold: Array) -> list[Sequences]:
        if not archive.targets:
            return [archive.sequences]
        return rehearsals(archive, self._steering(details), references(self.history, self.dynamics, details), fold)

    def _steering(self, details: dict[str, Any]) -> Steering:
        return Steering.of(self.history.problem, self.dynamics.actuators, but=details["unvaried"])

    def _fitted(
        self, archive: Archive, details: dict[str, Any], rng: np.random.Generator
    ) -> tuple["ShotModel", list[Array], dict[str, Any]]:
        """Gives the model, its hindcasts, and what its details gain."""
        from controlbo.surrogates.priors.dynamics import landmarks, straying, training, validation
        from controlbo.surrogates.priors.dynamics.shot_model import ShotModel

        dynamics, shots = self.dynamics, archive.sequences
        model = ShotModel(archive.layout, archive.targets, dynamics.members, dynamics.width).on(dynamics.device)
        fold = training.dynamics_folds(model, len(shots))
        training.fit_dynamics(model, shots, dynamics.effort, rng, self.progress, new=None)
        followed = validation.Hindcast.of(model, shots, cross_validated=True)
        if dynamics.lead is None:
            model.lengthen_lead(validation.precursor_steps(model, shots, followed))
        paths = [validation.Hindcast.of(model, one, True) for one in self._rehearsals(archive, details, fold)]
        training.fit_heads(model, shots, paths[0].shots, dynamics.effort, self.progress, anew=True)
        hindcasts, forward = validation.predictions(model, paths, cross_validated=True), fold == 0
        scored, recalibrations = list(hindcasts), {}
        for i, target in enumerate(model.targets):
            if target.way == "hazard":
                record = hindcasts[i], shots.values[:, i] / target.steps(model.layout), shots.at_least[:, i]
                # The figures are for a recalibration that the latest shots had no say in.
                scored[i] = Recalibration.fitted(*(part[~forward] for part in record)).of(hindcasts[i])
                recalibrations[target.name] = Recalibration.fitted(*record)
                hindcasts[i] = recalibrations[target.name].of(hindcasts[i])
        model.add_precursors()
        training.fit_precursors(model, archive, hindcasts, dynamics.effort, self.progress, anew=True)
        model.scores, widths, warnings = landmarks.tested(model, archive, followed, hindcasts)
        # Once it has been tested, each member also learns from the shots that it left out.
        training.fit_dynamics(model, shots, dynamics.effort, rng, self.progress, new=np.zeros(len(shots), bool))
        figures = validation.state_figures(archive.layout, shots, followed, forward)
        figures |= _outcome_figures(archive, scored, forward) | {"warnings": warnings}
        found = {"validation": figures, "forward_from": int(forward.argmax()), "recalibrations": recalibrations}
        strays = straying.measured(model, archive, paths[0].shots.actuators, self._steering(details).waveforms)
        return model, hindcasts, found | {"forecasts": widths.outcomes, "straying": strays.round(6).tolist()}

    def _refuse_a_step_back(self, archive: Archive) -> None:
        """A model that can serve is never displaced by one that cannot."""
        problem, stored = self.history.problem, self.stored()
        if not (stored and stored.targets):
            return
        served = {target.name for target in stored.targets}
        lost = [why for name, why in archive.unlearned.items() if name in served]
        lost += [] if archive.targets else archive.unlearned.values()
        try:
            require_steering(problem, self.dynamics.actuators)
        except InputError as error:
            lost.append(str(error))
        if lost:
            raise InputError(f"{lost[0]} Nothing was trained, and the stored model stays.")

    def _details(self, archive: Archive) -> dict[str, Any]:
        history, (unvaried, ranges) = self.history, variation(archive.layout, archive.sequences)
        logs = history.twins(self.campaign).by_dataset() if self.campaign in archive.numbers else {}
        details = {
            "format": storage.FORMAT,
            "purpose": storage.purpose(history.problem, self.dynamics, archive.targets),
            "shots": archive.numbers,
            "zeros": storage.zeros_digest(history, archive.numbers, history.problem.recorded),
            "sources": sorted(history.source_hashes([*archive.numbers, *logs])),
            "reference": latest_whole_shots(archive),
            "events": archive.events,
            "unlearned": archive.unlearned,
            "left_out": archive.left_out,
            "unvaried": unvaried,
            "ranges": ranges,
        }
        if archive.targets:
            references(history, self.dynamics, details)  # a wrong reference should not cost a training run
        return details

    def _kept(
        self,
        model: "ShotModel",
        details: dict[str, Any],
        hindcasts: list[Array],
        before: LearnedPriors | None = None,
        new_shots: int | None = None,
    ) -> TrainedDynamics:
        """The maps are made first, so that an `ask` in the meantime still finds the earlier model whole."""
        history, made = self.history, model.to_artifact(details | {"device": model.device}, hindcasts)
        stored = StoredModel(
            replace(made, sha256=hashlib.sha256(made.weights).hexdigest()), history.problem, self.dynamics
        )
        priors = LearnedPriors(stored, history, self.campaign, self.progress)
        earlier = before.stored_maps() if before else None
        maps = priors.maps(False, earlier) if stored.targets and priors.steers else None
        save_artifact(history.store, self.campaign, self.slot, made)
        if maps:
            priors.keep(maps)
        for sentence, grave in verdict(history.problem, stored.details):
            if grave:
                warn(sentence)
        if not stored.targets:
            warn("Only the dynamics were fitted, and a multi-scale `ask` will refuse.")
        return _report(stored, history, priors.map_error(), new_shots)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed the GPUs too
        yield


def _outcome_figures(archive: Archive, hindcasts: list[Array], tested: Array) -> dict[str, Any]:
    """Of the shots that are marked as `tested`. `hazard` repeats the figures of the first outcome that has one."""
    from controlbo.surrogates.priors.dynamics.validation import outcome_figures

    outcomes = outcome_figures(
        archive.layout, archive.targets, archive.sequences.take(tested), [own[tested] for own in hindcasts]
    )
    hazards = [own for own in outcomes.values() if own["predicted_as"] == "hazard"]
    return {"outcomes": outcomes} | ({"hazard": hazards[0]} if hazards else {})


def _report(stored: StoredModel, history: History, map_error: float | None, new_shots: int | None) -> TrainedDynamics:
    details = stored.details
    report = TrainedDynamics(
        trained="dynamics",
        model=stored.artifact.sha256,
        datasets=list(details["shots"]),
        shots=len(stored.shots),
        left_out=details["left_out"],
        events=details["events"],
        step=stored.layout.step,
        device=details["device"],
        validation=details["validation"],
        unvaried=details["unvaried"],
        verdict=[sentence for sentence, _ in verdict(history.problem, details)],
    )
    if map_error is not None:
        report["map_error"] = map_error
    if new_shots is not None:
        report["new_shots"] = new_shots
    return report
