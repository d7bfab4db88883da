"""Turns a stored model into the prior of each outcome, for today's bounds, waveforms and reference shots."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from controlbo.progress import Progress
from controlbo.space.coordinates import Space
from controlbo.spec import Dynamics
from controlbo.surrogates.forecasts import Hindcasts, Prior, TrackRecord
from controlbo.surrogates.priors.dynamics.archive import Archive, candidate_shots
from controlbo.surrogates.priors.dynamics.rollout_map import RolloutMap
from controlbo.surrogates.priors.dynamics.sequences import shot_traces
from controlbo.surrogates.priors.dynamics.steering import Steering
from controlbo.surrogates.priors.dynamics.stored import StoredModel
from controlbo.surrogates.priors.dynamics.verdict import unused_note
from experiments_db.queries.history import History
from experiments_db.storage.artifacts import load_artifact, save_artifact
from experiments_db.storage.schema import to_json
from experiments_db.vocabulary.errors import InputError, listing, warn
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import Artifact, Trace
from experiments_db.vocabulary.verdicts import lower_bounds

DEFAULT_REFERENCES = 8
CORRECTED_BY = 24  # shots


def require_steering(problem: Problem, actuators: list[str]) -> None:
    if not Steering.of(problem, actuators).inputs & problem.parameters.keys():
        raise InputError(
            "[method.dynamics]: no actuator has the name of a parameter, or a waveform that uses one, so the model "
            "cannot steer."
        )


@dataclass(frozen=True)
class LearnedPriors:
    stored: StoredModel
    history: History
    campaign: str
    progress: Progress

    @property
    def steers(self) -> bool:
        problem = self.history.problem
        return bool(Steering.of(problem, self.stored.layout.actuators).inputs & problem.parameters.keys())

    @cached_property
    def _steering(self) -> Steering:
        """What the archive never varied stays as it was there, since the networks would answer at random."""
        return Steering.of(self.history.problem, self.stored.layout.actuators, self.stored.details.get("unvaried", []))

    def by_outcome(self, keep: bool = True) -> dict[str, Prior]:
        """Without `keep`, rollouts that had to be made anew are not stored."""
        stored, problem = self.stored, self.history.problem
        unlearned, served = stored.details.get("unlearned", {}), {target.name for target in stored.targets}
        if not served & set(problem.wanted):
            whys = [why for name, why in unlearned.items() if name in problem.wanted]
            if not whys and (served or stored.format > 1):
                raise InputError("The model was trained for other outcomes. Run `controlbo train` again.")
            why = whys[0] if whys else "The model found no events to learn from."
            raise InputError(f'{why} Use kind = "gp", or train on shots with events.')
        require_steering(problem, stored.layout.actuators)
        if new := [name for name in problem.wanted if name not in served and name not in unlearned]:
            warn(f"The model has not learned {listing(new)}. Until `controlbo train`, that goes by the shots alone.")
        steered = Steering.of(problem, stored.layout.actuators).inputs
        if unused := [name for name in problem.parameters if name not in steered]:
            warn(unused_note(unused))
        return self.of_maps(self.maps(keep))

    def of_maps(self, maps: Artifact) -> dict[str, Prior]:
        stored, problem = self.stored, self.history.problem
        hindcasts, priors = stored.hindcasts(), dict[str, Prior]()
        blind = np.mean([name not in self._steering.inputs for name in problem.parameters])
        for i, target in enumerate(stored.targets):
            figures = stored.details["validation"].get("outcomes", {}).get(target.name, {})
            seconds = stored.layout.step * target.steps(stored.layout)
            horizon = target.outcome.ceiling or seconds * target.outcome.per_second
            own = Hindcasts.of(stored.details["shots"], hindcasts[i] if hindcasts else None)
            record = TrackRecord(figures.get("trust", 1.0), figures.get("error"), float(blind), target.log, own)
            timed = horizon if target.way == "hazard" else None
            priors[target.name] = RolloutMap(maps, i, timed, record, stored.recalibration(target))
        return {name: prior for name, prior in priors.items() if name in problem.wanted}

    @property
    def correctable(self) -> bool:
        """Whether new traces can correct a prior."""
        return bool(self._steering.inputs) and not all(target.has_network for target in self.stored.targets)

    def latest_traces(self, but: int | None = None, while_well: bool = False) -> list[dict[str, Trace]]:
        """Gives those of the campaign's latest shots that the model has not learned from, `but` for one trial.

        With `while_well`, they end before the precursors of an event, as those that the dynamics learn from do.
        """
        stored, history = self.stored, self.history
        learned = set(stored.shots)
        learned |= {
            (self.campaign, one.trial)
            for one in history.twins(self.campaign).pairs
            if (one.dataset, one.shot) in learned
        }
        shots = candidate_shots(history, [], self.campaign).iloc[-CORRECTED_BY:]
        shots = shots[~shots["shot"].isin([number for dataset, number in learned if dataset == self.campaign])]
        shots = shots[shots["shot"] != but]
        found, layout = [], stored.layout
        for row, number in enumerate(shots["shot"]):
            try:
                for _, traces in shot_traces(history, shots.iloc[[row]], layout.states, layout.actuators):
                    layout.openings([traces])
                    found.append(self._while_well(traces, shots.iloc[[row]]) if while_well else traces)
            except InputError as error:
                warn(f"Trial {number} does not correct the model. {error} `tell` a mended file with `replace=True`.")
        return found

    def _while_well(self, traces: dict[str, Trace], shot: pd.DataFrame) -> dict[str, Trace]:
        layout, end = self.stored.layout, np.inf
        for one in self.stored.targets:
            if one.way == "hazard" and one.name in shot and not lower_bounds(shot, one.name)[0]:
                end = np.fmin(end, shot[one.name].iat[0] / one.outcome.per_second - layout.lead * layout.step)
        states = {name: traces[name] for name in layout.states if name in traces}
        return traces | {name: own.until(max(end, own.time[0])) for name, own in states.items()}

    def corrected(self, priors: dict[str, Prior], shots: list[dict[str, Trace]]) -> dict[str, Prior]:
        from controlbo.surrogates.priors.dynamics.correction import corrected
        from controlbo.surrogates.priors.dynamics.shot_model import ShotModel

        stored, space = self.stored, Space(self.history.problem)
        borrowed, model = references(self.history, stored.dynamics, stored.details), ShotModel.from_stored(stored)
        return corrected(priors, model, borrowed, self._steering, space, shots)

    def stored_maps(self) -> Artifact | None:
        return load_artifact(self.history.store, self.campaign, self._maps_kind())

    def map_error(self) -> float | None:
        maps = self.stored_maps()
        return max(own["error"] for own in maps.details["maps"]) if maps else None

    def maps(self, keep: bool = True, earlier: Artifact | None = None) -> Artifact:
        """They are made once, and stored."""
        if found := self.stored_maps():
            return found
        from controlbo.surrogates.priors.dynamics.rollouts import map_rollouts
        from controlbo.surrogates.priors.dynamics.shot_model import ShotModel

        stored, space = self.stored, Space(self.history.problem)
        shots, model = references(self.history, stored.dynamics, stored.details), ShotModel.from_stored(stored)
        if earlier and earlier.details["inputs"] != [
            i for i, n in enumerate(space.names) if n in self._steering.inputs
        ]:
            earlier = None
        made = map_rollouts(model, shots, self._steering, space, stored.dynamics.effort, self.progress, earlier)
        return self.keep(made) if keep else made

    def keep(self, maps: Artifact) -> Artifact:
        return save_artifact(self.history.store, self.campaign, self._maps_kind(), maps)

    def _maps_kind(self) -> str:
        problem, reference = self.history.problem, self.stored.dynamics.reference
        box = [(name, v.numeric and v.bounds, v.log) for name, v in problem.inputs.items()]
        # A named reference need not be a training shot, so its zero can move while the model stays valid.
        clock = [problem.recorded.start] if reference else []
        key = to_json(
            [self.stored.artifact.sha256, box, reference, *clock, problem.waveforms, len(self.stored.targets)]
        )
        return f"rollouts {hashlib.sha256(key.encode()).hexdigest()[:24]}"


def references(history: History, dynamics: Dynamics, details: dict[str, Any]) -> list[dict[str, Trace]]:
    """The traces of the shots that rollouts borrow their start and their other actuators from."""
    # A shot that is also a trial can be named as either.
    shots, rows = pd.concat([history.frame([name]) for name in history.datasets()], ignore_index=True), []
    for entry in dynamics.reference or details["reference"]:
        dataset, _, number = str(entry).rpartition(":")
        fits = shots[(shots["shot"].astype(str) == number) & ((shots["dataset"] == dataset) | (not dataset))]
        if len(fits) > 1 and (trained := fits["dataset"].isin(list(details["shots"])) & fits["state"].isna()).any():
            fits = fits[trained]
        if len(fits) != 1:
            where = f"is in {listing(fits['dataset'])}" if len(fits) else "is not in the database"
            raise InputError(
                f'[method.dynamics] reference: shot {entry} {where}. Name a shot as 4001 or "dataset:4001".'
            )
        rows.append(fits.index[0])
    chosen = shots.loc[list(dict.fromkeys(rows))]
    found = dict(shot_traces(history, chosen, dynamics.states, dynamics.actuators))
    if lacking := [number for row, number in enumerate(chosen["shot"]) if row not in found]:
        raise InputError(f"[method.dynamics] reference: shot {listing(lacking)} lacks an actuator or every state.")
    return [found[row] for row in range(len(chosen))]


def latest_whole_shots(archive: Archive) -> list[str]:
    """The default references: those of the latest shots whose start state is known, or else the very last."""
    latest = archive.shots[["dataset", "shot"]].to_numpy()[-DEFAULT_REFERENCES:]
    names, starts = [f"{dataset}:{shot}" for dataset, shot in latest], archive.sequences.states[-len(latest) :, 0]
    return [name for name, start in zip(names, starts, strict=True) if not np.isnan(start).any()] or names[-1:]
