"""A machine without shots, such as a beam line: set, read back, dwell, and read."""

from dataclasses import replace

from adapters.live.epics_machine import Machine
from adapters.live.epics_measurement import Measurement
from adapters.live.epics_watch import Violation
from adapters.live.readings import ChannelError
from adapters.protocols import NotFired
from experiments_db.vocabulary.records import Result, Trial

LEFT_OPEN = "its run ended before the readings were stored, and later ones would not be this trial's"


class Untriggered(Machine):
    def run(self, trial: Trial) -> Result | NotFired:
        """Measures one setting. From the first write on, the machine has been exposed to it, so it counts as fired."""
        problem = self._setup.problem
        try:
            self._channels.connect()
            self._require_permit()
            self._require_measurable()
            change = self._change(trial.parameters | trial.context, trial.waveforms)
            measurement = Measurement(self._channels, self._table, problem, trial, change, self._require_permit)
            self._require_permit()
        except ChannelError as error:
            return NotFired(str(error))
        try:
            change.make(measurement.glance)
            altered = self._altered(trial)
        except Violation as violation:
            return measurement.at_violation(violation)
        except ChannelError as error:
            if not change.begun:
                return NotFired(str(error))
            result = measurement.last_look()
            return replace(result, failed=f"the setting broke off: {error}{self._undo(change)}")
        return measurement.take(altered)

    def recover(self, trial: Trial) -> Result:
        """Fails a trial that was left open, without reading: nobody has watched the machine since."""
        return Result(failed=LEFT_OPEN)
