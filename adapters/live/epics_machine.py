"""A machine behind EPICS, with or without a trigger: its context, its permit, its setting and its moves."""

from collections.abc import Mapping
from typing import Any

from adapters.live.channels import Channels, insist
from adapters.live.epics_change import Change
from adapters.live.epics_result import critical_names
from adapters.live.epics_setpoint import Setpoint
from adapters.live.epics_table import EpicsTable
from adapters.live.epics_values import decode
from adapters.live.readings import ChannelError, Unusable
from adapters.live.routes import known_rules
from adapters.protocols import Setup
from experiments_db.vocabulary.errors import ControlboError, InputError
from experiments_db.vocabulary.records import Array, Origin, Trial
from experiments_db.vocabulary.tables import as_number
from experiments_db.vocabulary.waveforms import Points


class Machine:
    origin: Origin = "measured"

    def __init__(self, table: EpicsTable, setup: Setup) -> None:
        self._table = table
        self._setup = setup
        self._channels = Channels(table.prefix, table.names, table.settle)
        self._last_context: dict[str, Any] = {}

    def close(self) -> None:
        self._channels.close()

    def observe(self) -> dict[str, Any]:
        try:
            self._channels.connect()
            insist(lambda: self._require_permit("is off"), self._table.settle)
            self._require_ready()
            self._last_context = {name: self._context(name) for name in self._table.context}
        except ChannelError as error:
            raise ControlboError(f"The run stopped: {error}, so nothing was fired.") from error
        return dict(self._last_context)

    def setting(self) -> dict[str, Any]:
        """Gives what the setpoints put out, and not their readbacks, which jitter.

        It lacks a parameter that only shapes a waveform, and one whose setpoint was never written.
        """
        try:
            self._channels.connect(self._table.setting_names)
            found = {name: setpoint.position() for name, setpoint in self._setpoints().items()}
            for name in [name for name, value in found.items() if value is None]:
                self._require_dispensable(name)
        except ChannelError as error:
            raise ControlboError(f"The machine's setting is unknown: {error}.") from error
        return {name: value for name, value in found.items() if value is not None}

    def apply(self, parameters: Mapping[str, Any]) -> None:
        self._make(self._move(parameters, with_permit=True, stand_ins={}))

    def require_way_back(self) -> None:
        if self._table.permit and self._table.way_back is None:
            raise InputError(
                f"[adapter]: a violation may trip the permit {self._table.permit}, so say how the machine goes back "
                'after one. With way_back = "without_permit" the setpoints go back even then. With "with_permit" '
                "they stay at the violation while the permit is off."
            )

    def go_back(self, parameters: Mapping[str, Any]) -> None:
        """Makes a step of the way back. One that breaks off is not undone, since that would lead to the violation."""
        self._move(parameters, self._table.way_back != "without_permit", stand_ins=self._last_context).make()

    def _require_ready(self) -> None:
        """Raises if more than the permit stands in the way of any trial. This writes nothing."""

    def _setpoints(self) -> dict[str, Setpoint]:
        parameters = self._setup.problem.parameters
        keys = self._table.setpoints
        return {
            name: Setpoint(self._channels, name, keys[name], parameters[name]) for name in parameters if name in keys
        }

    def _require_dispensable(self, name: str) -> None:
        """Without a value, `max_change` can count only from a `start`, and only until the first shot."""
        parameter = self._setup.problem.parameters[name]
        if parameter.max_change and (parameter.start is None or self._setup.fired()):
            raise Unusable(
                f"{self._table.prefix}{self._table.setpoints[name].write} was never processed, or is undefined (UDF), "
                f"so the max_change of {name} has nothing to count from. Write the present value to it"
            )

    def _context(self, name: str) -> Any:
        pv = self._table.context[name]
        self._channels.connect([pv])
        return decode(self._channels.read(pv).valid(), self._setup.problem.inputs[name])

    def _move(self, parameters: Mapping[str, Any], with_permit: bool, stand_ins: Mapping[str, Any]) -> Change:
        """Plans a change without a shot. `stand_ins` serve for contexts that cannot be read."""
        table = self._table
        problem = self._setup.problem
        self._channels.connect(table.setting_names)
        if with_permit and table.permit:
            self._channels.connect([table.permit])
            insist(lambda: self._require_permit("is off"), table.settle)
        shaping = problem.inputs_of(table.waveforms or ())
        inputs = {**stand_ins, **parameters}
        for name in sorted(table.context.keys() & shaping.union(*(rule.names for rule in known_rules(problem)))):
            try:
                inputs[name] = self._context(name)
            except ChannelError:
                if name not in stand_ins:
                    raise
        if unknown := shaping - inputs.keys():
            raise ControlboError(f"a waveform depends on {min(unknown)}, which is known only for a shot")
        return self._change(inputs, {name: problem.curves[name].points(inputs) for name in table.waveforms or ()})

    def _change(self, inputs: Mapping[str, Any], waveforms: Mapping[str, Points]) -> Change:
        arrays: dict[str, Array] = {}
        for name, keys in (self._table.waveforms or {}).items():
            arrays |= keys.encoded(waveforms[name], self._channels)
        rules = known_rules(self._setup.problem)
        return Change(self._channels, self._setpoints(), rules, inputs, arrays, self._table.settle)

    def _make(self, change: Change) -> None:
        try:
            change.make()
        except ChannelError as error:
            raise ChannelError(f"{error}{self._undo(change)}") from error

    def _undo(self, change: Change) -> str:
        return change.undo(lambda: self._require_permit("is off"))

    def _require_permit(self, otherwise: str = "dropped") -> None:
        if not self._table.permit:
            return
        reading = self._channels.read(self._table.permit)
        try:
            permitted = as_number(reading.valid().value) == 1
        except Unusable as error:
            raise Unusable(f"the permit {error}") from error
        if not permitted:
            raise Unusable(f"the permit {self._table.permit} {otherwise}")

    def _altered(self, trial: Trial) -> dict[str, float]:
        setpoints = self._setpoints()
        held = {name: setpoints[name].altered(value) for name, value in trial.parameters.items() if name in setpoints}
        return {name: value for name, value in held.items() if value is not None}

    def _require_measurable(self) -> None:
        for name in sorted(critical_names(self._table, self._setup.problem)):
            try:
                self._channels.read(name, whole=False).in_service()
            except Unusable as error:
                raise Unusable(f"a critical constraint could not be measured: {error}") from error
