"""Takes devices to a setting, in an order that keeps the limits on the way."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bluesky.plan_stubs import mv
from bluesky.utils import Msg

from adapters.live.bluesky_devices import Devices, Source, plain
from adapters.live.bluesky_engine import Engine, Plan
from adapters.live.reported import checked_setting
from adapters.live.routes import Route, Rule, find_route, known_rules
from experiments_db.vocabulary.errors import ControlboError, InputError, listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.tables import as_number

DEFAULT_TOLERANCE = 1e-2  # of the range of a parameter that a limit ties to others


def require_keepable(problem: Problem) -> None:
    """Refuses the limits that devices cannot keep while they move one at a time."""
    for rule in problem.known_rules:
        if optional := sorted(rule.names & problem.conditions.rules.keys()):
            raise InputError(
                f"A device stays where it is while {optional[0]} is absent, so the bluesky adapter cannot keep the "
                f"limit {rule.text!r}."
            )
        if any(row.equality and len(row.weights.keys() & problem.parameters.keys()) > 1 for row in rule.linear):
            raise InputError(
                f"The move of one device breaks {rule.text!r}, so the bluesky adapter cannot keep that limit. "
                "Let one device, such as a PseudoPositioner, set these together."
            )


@dataclass(frozen=True)
class Setpoints:
    problem: Problem
    devices: Devices
    sources: Mapping[str, Source]  # by parameter, its device and readback
    tolerances: Mapping[str, float]

    def commanded(self) -> dict[str, Any]:
        values = {name: self.devices.commanded(source) for name, source in self.sources.items()}
        return checked_setting(self.problem, values, "a device")

    def plan(self, engine: Engine, parameters: Mapping[str, Any], context: Mapping[str, Any]) -> Plan:
        """Gives the plan of a move. What can be known to be wrong is raised now, before anything moves."""
        require_keepable(self.problem)
        for name, value in parameters.items():
            self.devices.check(self.sources[name].device, value)
        rules = [rule.whole or rule for rule in known_rules(self.problem) if len(rule.names & parameters.keys()) > 1]
        route = self._route(rules, {**context, **parameters}) if rules else []
        tied = {name for rule in rules for name in rule.names}
        free = {name: value for name, value in parameters.items() if name not in tied}
        return self._moves(engine, [free, *({name: value} for name, value in route)], tied)

    def _moves(self, engine: Engine, legs: list[dict[str, Any]], tied: set[str]) -> Plan:
        for leg in filter(None, legs):
            yield from engine.proceed()
            yield from mv(*itertools.chain(*((self.sources[name].device, value) for name, value in leg.items())))
            yield from engine.proceed()
            for name, value in leg.items():
                if name in tied or name in self.tolerances:
                    source = self.sources[name]
                    reading = yield Msg("read", source.device)
                    self._require_at(name, value, plain(reading[source.key]["value"]))

    def _route(self, rules: list[Rule], inputs: Mapping[str, Any]) -> Route:
        """Each device is taken to pass through all values between two of its setpoints, as a motor does."""
        names = sorted({name for rule in rules for name in rule.names})
        if unknown := [name for name in names if name not in inputs]:
            raise ControlboError(f"a limit depends on {unknown[0]}, which is known only for a shot")
        target = {name: inputs[name] for name in names}
        present = {name: value for name, value in self.commanded().items() if name in target}
        for name, value in present.items():
            self._require_at(name, value, self.devices.value(self.sources[name]))
        categories = [name for name in present if not self.problem.parameters[name].numeric]
        route = find_route(rules, target | present, target, self._stops, list(present), categories)
        if route is None:
            moves = listing(f"{name} from {value!r} to {target[name]!r}" for name, value in present.items())
            limits = listing(dict.fromkeys(rule.text for rule in rules))
            raise ControlboError(f"no order of moves takes {moves} and keeps {limits}")
        return route

    def _stops(self, name: str, values: list[float]) -> list[float]:
        parameter = self.problem.parameters[name]
        if parameter.choices:
            return [as_number(choice) for choice in parameter.choices]
        if step := parameter.step:
            low = parameter.bounds[0]
            return [parameter.spelled(low + step * round((value - low) / step)) for value in values]
        return values

    def _require_at(self, name: str, wanted: Any, actual: Any) -> None:
        parameter = self.problem.parameters[name]
        if parameter.numeric:
            low, high = parameter.bounds
            arrived = abs(as_number(actual) - wanted) <= self.tolerances.get(name, DEFAULT_TOLERANCE * (high - low))
        else:
            arrived = parameter.spelled(actual) == wanted
        if not arrived:
            raise ControlboError(f"{name} was set to {wanted!r}, but reads back {actual!r}")
