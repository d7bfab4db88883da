"""A machine of ophyd devices, which a Bluesky RunEngine moves, triggers and reads."""

from collections.abc import Mapping
from typing import Any

from bluesky.run_engine import RunEngine

from adapters.live.bluesky_devices import Devices, Source
from adapters.live.bluesky_engine import Engine, Interrupted
from adapters.live.bluesky_moves import Setpoints, require_keepable
from adapters.live.bluesky_shot import Measurement, Shot
from adapters.live.bluesky_table import BlueskyTable
from adapters.protocols import NotFired, Setup, Unknown
from adapters.user_code import describe
from experiments_db.vocabulary.errors import ControlboError, InputError, listing, warn
from experiments_db.vocabulary.records import Origin, Result, Trial, in_order_of_time


class Bluesky:
    origin: Origin = "measured"

    def __init__(self, table: BlueskyTable, setup: Setup, devices: object, run_engine: object) -> None:
        require_keepable(setup.problem)
        if table.run_engine and not isinstance(run_engine, RunEngine):
            raise InputError(f"[adapter] run_engine: {table.run_engine} is not a RunEngine.")
        self._table = table
        self._setup = setup
        self._engine = Engine(run_engine)
        self._devices = Devices(devices, self._engine.loop)
        for name in table.setpoints.values():
            self._devices.named(name, "set")
        self._readbacks = self._sources(table.setpoints)
        self._context = self._sources(table.context)
        self._measurement = self._measuring()

    def observe(self) -> dict[str, Any]:
        if obstacle := self._engine.obstacle():
            raise ControlboError(f"The run stopped: {obstacle}, so nothing was fired.")
        try:
            return {name: self._devices.value(source) for name, source in self._context.items()}
        except Exception as error:
            raise ControlboError(f"The context could not be read, so nothing was fired: {_reason(error)}") from error

    def run(self, trial: Trial) -> Result | NotFired:
        shot = Shot(self._setup, trial, self._measurement)
        try:
            move = self._setpoints().plan(self._engine, trial.parameters, trial.context)
            if obstacle := self._engine.obstacle():
                return NotFired(obstacle)
            motors = [self._readbacks[name].device for name in trial.parameters]
            self._engine.run(shot.plan(self._engine, move, motors), self._table.timeout)
        except Interrupted as error:
            if violation := shot.violation(str(error)):
                return violation
            raise _unknown(shot, str(error)) from error
        except Exception as error:
            if not shot.triggered:
                return shot.failure(str(NotFired(_reason(error)).as_result().failed))
            if shot.complete:
                warn(f"Trial {trial.id} has its result, but its Bluesky run then failed: {_reason(error)}")
            elif violation := shot.violation(_reason(error)):
                return violation
            elif any(map(_is_silence, _causes(error))):
                raise _unknown(shot, _reason(error)) from error
            else:
                return shot.failure(_reason(error))
        return shot.result()

    def setting(self) -> dict[str, Any]:
        try:
            return self._setpoints().commanded()
        except ControlboError:
            raise
        except Exception as error:
            raise ControlboError(f"The machine's setting is unknown: {_reason(error)}") from error

    def apply(self, parameters: Mapping[str, Any]) -> None:
        self._move(self._engine, parameters)

    def require_way_back(self) -> None:
        if self._engine.has_suspenders and self._table.way_back is None:
            raise InputError(
                "[adapter]: a violation may trip a suspender, so say how the machine goes back after one. With "
                'way_back = "without_suspenders" the devices go back even then. With "with_suspenders" they stay at '
                "the violation if one has tripped."
            )

    def go_back(self, parameters: Mapping[str, Any]) -> None:
        if not self._engine.idle:
            raise ControlboError("the RunEngine has not ended its plan")
        self._move(Engine() if self._table.way_back == "without_suspenders" else self._engine, parameters)

    def _move(self, engine: Engine, parameters: Mapping[str, Any]) -> None:
        try:
            move = self._setpoints().plan(engine, parameters, self._context_of_move())
            if obstacle := engine.obstacle():
                raise ControlboError(obstacle)
            engine.run(move, self._table.timeout)
        except Exception as error:
            raise ControlboError(_reason(error)) from error

    def _context_of_move(self) -> dict[str, Any]:
        """Reads the contexts that limits depend on. The last shot's stand in for those that cannot be read."""
        shots = in_order_of_time([trial for trial in self._setup.trials() if trial.fired])
        context = dict(shots[-1].context) if shots else {}
        for name in self._context.keys() & {name for rule in self._setup.problem.known_rules for name in rule.names}:
            try:
                context[name] = self._devices.value(self._context[name])
            except Exception:
                if name not in context:
                    raise
        return context

    def _setpoints(self) -> Setpoints:
        return Setpoints(self._setup.problem, self._devices, self._readbacks, self._table.tolerance)

    def _sources(self, table: Mapping[str, str]) -> dict[str, Source]:
        return {name: self._devices.source(given) for name, given in table.items()}

    def _measuring(self) -> Measurement:
        table = self._table
        parameters = self._setup.problem.parameters
        outcomes = self._sources(table.outcomes)
        at_least = self._sources(table.at_least)
        measured = {name: source for name, source in self._readbacks.items() if not parameters[name].choices}
        measured |= self._sources(table.measured)
        detectors = [*map(self._devices.named, table.detectors), *(source.device for source in outcomes.values())]
        others = [*self._readbacks.values(), *self._context.values(), *measured.values(), *at_least.values()]
        recorded = self._devices.distinct([*detectors, *(source.device for source in others)])
        triggered = list(dict.fromkeys(detectors))
        return Measurement(triggered, recorded, outcomes, measured, at_least, table.reads, table.dwell)


def _unknown(shot: Shot, cause: str) -> Unknown:
    """Tells a person all that may help to settle the trial."""
    facts = [cause]
    if shot.uid:
        facts.append(f"Its Bluesky run is {shot.uid}")
    if shot.events:
        facts.append("It had read " + listing(f"{name} = {values}" for name, values in shot.readings().items()))
    if not shot.triggered:
        facts.append("No detector had been triggered")
    return Unknown(". ".join(facts))


def _causes(error: BaseException) -> list[BaseException]:
    """Gives an error and those behind it. Bluesky wraps what a device reports in a `FailedStatus`."""
    return [error, *(_causes(error.__cause__) if error.__cause__ else ())]


def _is_silence(error: BaseException) -> bool:
    """Whether a device did not answer. ophyd's error for a lost connection is no `ConnectionError`."""
    return isinstance(error, TimeoutError | ConnectionError) or type(error).__name__ == "DisconnectedError"


def _reason(error: BaseException) -> str:
    if isinstance(error, ControlboError | Interrupted):
        return str(error).rstrip(".")
    return describe(_causes(error)[-1])
