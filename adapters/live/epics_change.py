"""Takes the setpoints to a new setting, one write at a time, and back again if that breaks off."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from adapters.live.channels import Channels, insist, wait_for
from adapters.live.epics_setpoint import ROUNDING, Setpoint
from adapters.live.epics_waveforms import require_arrays
from adapters.live.readings import ChannelError, Unusable
from adapters.live.routes import Route, Rule, find_route
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.records import Array


@dataclass(frozen=True)
class Write:
    name: str  # of the parameter, or of the array
    pv: str
    value: Any
    previous: Any  # None if nothing is known that could be put back
    encoded: Callable[[Any], Any]
    require_at: Callable[[Any], None]
    limited: bool  # whether a rule ties it to others, so that it must arrive before the next write


class Change:
    """The writes that lead to one setting. Building it writes nothing, and raises all that can be known beforehand."""

    def __init__(
        self,
        channels: Channels,
        setpoints: Mapping[str, Setpoint],
        rules: list[Rule],
        inputs: Mapping[str, Any],  # the parameters, and the contexts that are known
        arrays: Mapping[str, Array],
        settle: float,
    ) -> None:
        self._channels = channels
        self._setpoints = {name: setpoint for name, setpoint in setpoints.items() if name in inputs}
        self._inputs = inputs
        self._arrays = arrays
        self._settle = settle
        self._rules = [rule for rule in rules if rule.names <= inputs.keys() and _ties(rule, self._setpoints)]
        self._sent: list[Write] = []
        self._origin: dict[str, float] = {}  # of the parameters that a rule ties to others
        for name, setpoint in self._setpoints.items():
            channels.require_writable(setpoint.pv)
            setpoint.encoded(inputs[name])
        self._writes = self._plan()

    @property
    def moved(self) -> set[str]:
        """The parameters, and the arrays, whose new values are known to differ from the old ones."""
        known = [write for write in self._writes if write.previous is not None]
        return {write.name for write in known if not _same(write.previous, write.value)}

    @property
    def begun(self) -> bool:
        """Whether any write has reached the machine, or may have."""
        return bool(self._sent)

    def make(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Writes the setting, and waits until all of it reads back. `meanwhile` is called as long as it waits."""
        for write in self._writes:
            value = write.encoded(write.value)
            self._sent.append(write)
            try:
                self._channels.write(write.pv, value)
            except Unusable:
                self._sent.pop()  # it was refused, and so has changed nothing
                raise
            if write.limited:
                self._await(partial(write.require_at, write.value), meanwhile)
        self._await(self.require_made, meanwhile)

    def require_made(self) -> None:
        """Raises unless all of the setting reads back."""
        require_arrays(self._channels, self._arrays)
        for name, setpoint in self._setpoints.items():
            setpoint.require_at(self._inputs[name])

    def require_held(self) -> None:
        """Raises if a setpoint has been given another value. Unlike `require_made`, this leaves the readbacks aside."""
        for name, setpoint in self._setpoints.items():
            setpoint.require_held(self._inputs[name])

    def undo(self, require_permit: Callable[[], None]) -> str:
        """Takes the writes back in reverse order, as far as the limits allow. Gives a sentence on how that went."""
        sent = [write for write in self._sent if not _same(write.previous, write.value)]
        if not sent:
            return ""
        try:
            insist(require_permit, self._settle)
        except ChannelError as error:
            return f". The setting was NOT put back: {error}"
        troubles = []
        blocked = False  # once a limited write stays, those before it are what keeps the limits
        here = {**self._inputs, **self._origin, **{write.name: write.value for write in sent if write.limited}}
        for write in reversed(sent):
            if write.limited and blocked:
                continue
            try:
                if write.previous is None:
                    raise Unusable(f"{write.pv} had no value before")
                if write.limited:
                    self._require_no_worse(here, write.name, write.previous)
                    here[write.name] = write.previous
                self._take_back(write)
            except ChannelError as error:
                troubles.append(error)
                blocked = blocked or write.limited
        return f". The setting was NOT all put back: {troubles[0]}" if troubles else ". The setting was put back"

    def _await(self, require_arrived: Callable[[], None], meanwhile: Callable[[], None]) -> None:
        def check() -> None:
            try:
                require_arrived()
            except Unusable:
                meanwhile()
                raise

        insist(check, self._settle)

    def _plan(self) -> list[Write]:
        """Orders the writes: first those that no rule ties to others, and then the route of the rest."""
        tied = [name for name in self._setpoints if any(name in rule.names for rule in self._rules)]
        for name in tied:
            insist(self._setpoints[name].require_steady, self._settle)
        previous = {name: self._position(name, needed=name in tied) for name in self._setpoints}
        self._origin = {
            name: self._setpoints[name].held() if previous[name] is None else previous[name] for name in tied
        }
        route = self._route({name for name in tied if previous[name] is None})
        routed = {name for name, _ in route}
        free = [name for name in self._setpoints if name not in routed]
        writes = [self._write(name, self._inputs[name], previous[name], limited=False) for name in free]
        arrays = [self._array(pv, values) for pv, values in self._arrays.items()]
        here = {**self._inputs, **self._origin}
        for name, value in route:
            # Parameters that only shape waveforms take effect with the arrays, so those wait until there is room.
            if all(rule.within(here, 0) for rule in self._rules):
                writes += arrays
                arrays = []
            writes.append(self._write(name, value, previous[name], limited=True))
            previous[name] = value
            here[name] = value
        return writes + arrays

    def _position(self, name: str, needed: bool) -> Any:
        """A record in alarm may be cured by a write. But a route cannot start from a value that means nothing."""
        try:
            return self._setpoints[name].position()
        except Unusable:
            if needed:
                raise
            return None

    def _route(self, undefined: set[str]) -> Route:
        """A rule on a setpoint that was never written is kept too if it can be, from what the record holds."""
        target = {name: self._inputs[name] for rule in self._rules for name in sorted(rule.names)}
        origin = target | self._origin
        ramping = [name for name in self._origin if self._setpoints[name].ramps]

        def stops(name: str, values: list[float]) -> list[float]:
            return self._setpoints[name].stops(values) if values else []

        categories = [name for name in self._origin if not self._setpoints[name].parameter.numeric]
        for index, rule in enumerate(self._rules):
            tighter = [*self._rules[:index], rule.whole or rule, *self._rules[index + 1 :]]
            if rule.whole and find_route(tighter, origin, target, stops, ramping, categories) is not None:
                self._rules = tighter
        route = find_route(self._rules, origin, target, stops, ramping, categories)
        if route is None and undefined:
            defined = [rule for rule in self._rules if not rule.names & undefined]
            route = find_route(defined, origin, target, stops, ramping, categories)
        if route is None:
            moves = listing(f"{name} from {_shown(origin[name])} to {_shown(target[name])}" for name in self._origin)
            raise Unusable(
                f"no order of writes takes {moves} and keeps {listing(dict.fromkeys(r.text for r in self._rules))}. "
                "Move the machine by hand, or let one process variable set these together"
            )
        return route

    def _write(self, name: str, value: Any, previous: Any, limited: bool) -> Write:
        setpoint = self._setpoints[name]
        return Write(name, setpoint.pv, value, previous, setpoint.encoded, setpoint.require_at, limited)

    def _array(self, pv: str, values: Array) -> Write:
        reading = self._channels.read(pv)
        previous = np.array(reading.data, float) if len(reading.data) and not reading.undefined else None

        def require_at(wanted: Array) -> None:
            require_arrays(self._channels, {pv: wanted})

        return Write(pv, pv, values, previous, np.asarray, require_at, limited=bool(self._rules))

    def _require_no_worse(self, here: Mapping[str, Any], name: str, value: float) -> None:
        for rule in self._rules:
            if not rule.within({**here, name: value}, rule.excess(here)):
                raise Unusable(f"{name} = {value!r} would break {rule.text}")

    def _take_back(self, write: Write) -> None:
        """A write that was never completed may yet take effect, unless it is seen to have done so already."""
        channels = self._channels
        completed = wait_for(lambda: not channels.writing(write.pv), self._settle)
        landed = completed
        if not completed and not channels.number(write.pv, "PACT"):
            with suppress(Unusable):
                write.require_at(write.value)
                landed = True
        channels.write(write.pv, write.encoded(write.previous), wait=completed)
        if not landed:
            raise Unusable(f"the write to {write.pv} may yet take effect")
        if channels.read(write.pv).status != "DISABLE":  # such a record has passed neither value on
            insist(partial(write.require_at, write.previous), self._settle)


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _ties(rule: Rule, setpoints: Mapping[str, Setpoint]) -> bool:
    """Whether a rule can be broken between two settings that keep it."""
    return len(rule.names) > 1 and bool(rule.names & setpoints.keys())


def _same(first: Any, second: Any) -> bool:
    if first is None or isinstance(first, str) or isinstance(second, str):
        return first is not None and bool(first == second)
    return np.shape(first) == np.shape(second) and bool(np.allclose(first, second, rtol=ROUNDING, atol=0))
