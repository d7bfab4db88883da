"""The epics adapter: checks its table against the campaign, and builds a machine with a trigger or without one."""

from adapters.live.epics_table import EpicsTable
from adapters.live.epics_triggered import Triggered
from adapters.live.epics_untriggered import Untriggered
from adapters.protocols import Setup
from experiments_db.vocabulary.entries import require_known
from experiments_db.vocabulary.errors import InputError


class EpicsSettings(EpicsTable):
    def build(self, setup: Setup) -> Triggered | Untriggered:
        problem = setup.problem
        derived = [name for name, o in problem.outcomes.items() if o.signal in self.traces]
        written = self.waveforms or {}
        require_known(written, problem.curves, "a waveform")
        shaping = problem.inputs_of(written)
        for key, needed, allowed in (
            ("setpoints", [name for name in problem.parameters if name not in shaping], problem.parameters),
            ("context", setup.observed, problem.context),
            ("outcomes", [name for name in problem.wanted if name not in derived], self.outcomes),
            ("measured", (), problem.inputs),
            ("at_least", (), self.outcomes),
        ):
            require_known(getattr(self, key), allowed, f"a name for [adapter] {key}")
            if lacking := [name for name in needed if name not in getattr(self, key)]:
                raise InputError(f"[adapter] {key} needs a process variable for {lacking[0]}.")
        for rule in problem.rules:
            if optional := sorted(rule.names & problem.conditions.rules.keys()):
                raise InputError(
                    f"A setpoint keeps its last value while {optional[0]} is absent, so the epics adapter cannot keep "
                    f"the limit {rule.text!r}."
                )
        if self.trigger and self.counter:
            return Triggered(self, setup, self.trigger, self.counter)
        return Untriggered(self, setup)
