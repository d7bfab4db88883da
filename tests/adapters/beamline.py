"""Simulated ophyd devices and a RunEngine, which campaign files name as "tests.adapters.beamline:latest.NAME"."""

import os

os.environ["OPHYD_CONTROL_LAYER"] = "dummy"  # so that ophyd opens no Channel Access client

from bluesky import RunEngine
from bluesky.run_engine import get_bluesky_event_loop
from ophyd import DeviceStatus, Signal
from ophyd.sim import SynAxis

from adapters.tokamak.shot import context_of, fire

latest = None


class Detector(Signal):
    """Takes the value of a function at each trigger. What that raises fails the trigger's status."""

    def __init__(self, name, function):
        super().__init__(name=name, value=0.0)
        self.function = function
        self.triggers = 0

    def trigger(self):
        self.triggers += 1
        status = DeviceStatus(self)
        try:
            value = self.function()
        except Exception as error:
            status.set_exception(error)
            return status
        if value is not None:  # else the exposure never ends
            self.put(value)
            status.set_finished()
        return status


class Beamline:
    def __init__(self):
        global latest
        latest = self
        self.a = SynAxis(name="a", value=1.0, readback_func=lambda value: value + 0.01)
        self.b = SynAxis(name="b", value=1.0)
        self.flux = Detector("flux", lambda: 10 - (self.a.position - 3) ** 2)
        self.loss = Detector("loss", lambda: 1.0)
        self.ring = Signal(name="ring", value=5.0)
        self.mode = Signal(name="mode", value="off")
        self.devices = {device.name: device for device in (self.a, self.b, self.flux, self.loss, self.ring, self.mode)}
        self.engine = RunEngine({"proposal": 17}, loop=get_bluesky_event_loop())
        self.documents = []
        self.engine.subscribe(lambda name, document: self.documents.append((name, document)))
        self.visited = []  # each pair of setpoints
        for motor in (self.a, self.b):
            motor.setpoint.subscribe(lambda **_: self.visited.append(self.setting), run=False)

    @property
    def setting(self):
        return self.a.setpoint.get(), self.b.setpoint.get()

    def emitted(self, kind):
        return [document for name, document in self.documents if name == kind]


def tokamak():
    """Gives the devices of the simulated tokamak."""
    inputs = {name: Signal(name=name, value=0.5) for name in ("ech_center", "ech_width", "ech_power")}
    inputs["beta_n"] = Signal(name="beta_n", value=context_of(0)["beta_n"])

    def shot():
        traces = fire({name: signal.get() for name, signal in inputs.items()}, 0)["traces"]["n1rms"]
        return next((time for time, value in zip(traces["time"], traces["values"], strict=True) if value > 12), 4.0)

    return inputs | {"tearing": Detector("tearing", shot)}
