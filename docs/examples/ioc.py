"""An EPICS IOC that serves the simulated tokamak. epics.toml holds the [adapter] table that drives it.

python ioc.py --interfaces 127.0.0.1

Write to PERMIT, POWER_LIMIT or DURATION to see how controlbo copes.
"""

import asyncio

from caproto.server import PVGroup, ioc_arg_parser, pvproperty, run

from adapters.tokamak.shot import context_of, fire


def waveform(name):
    return pvproperty(name=name, value=[0.0], max_length=200, read_only=True)


class Tokamak(PVGroup):
    center = pvproperty(name="CENTER", value=0.5)
    width = pvproperty(name="WIDTH", value=0.1)
    power = pvproperty(name="POWER", value=0.0)
    power_readback = pvproperty(name="POWER_RBV", value=0.0, read_only=True)
    power_limit = pvproperty(name="POWER_LIMIT", value=2.8)
    beta_n = pvproperty(name="BETA_N", value=context_of(0)["beta_n"], read_only=True)
    permit = pvproperty(name="PERMIT", value=1)
    trigger = pvproperty(name="FIRE", value=0)
    duration = pvproperty(name="DURATION", value=0.1)  # s of wall-clock time per shot
    started = pvproperty(name="STARTED", value=0, read_only=True)
    tag = pvproperty(name="TAG", value=0)
    finished_tag = pvproperty(name="FINISHED_TAG", value=0, read_only=True)
    delivered = pvproperty(name="POWER_DELIVERED", value=0.0, read_only=True)
    tearing = pvproperty(name="TEARING", value=0.0, read_only=True)
    time, n1rms, beta, q0, q95 = map(waveform, ("TIME", "N1RMS", "BETA", "Q0", "Q95"))
    counter = pvproperty(name="SHOTS", value=0, read_only=True)

    @power.putter
    async def power(self, instance, value):
        await self.power_readback.write(min(value, self.power_limit.value))

    @trigger.putter
    async def trigger(self, instance, value):
        if value and self.permit.value:
            await self.started.write(self.started.value + 1)
            self.shot = asyncio.create_task(self.take_shot(self.tag.value))
        return 0

    async def take_shot(self, tag):
        setting = {"ech_center": self.center, "ech_width": self.width, "ech_power": self.power_readback}
        result = fire({name: pv.value for name, pv in (setting | {"beta_n": self.beta_n}).items()}, self.counter.value)
        await asyncio.sleep(self.duration.value)
        await self.tearing.write(result["outcomes"]["time_to_tearing"])
        await self.delivered.write(result["measured"]["ech_power"])
        await self.time.write(result["traces"]["n1rms"]["time"])
        for name in ("n1rms", "beta", "q0", "q95"):
            await getattr(self, name).write(result["traces"][name]["values"])
        await self.beta_n.write(context_of(self.counter.value + 1)["beta_n"])
        await self.finished_tag.write(tag)
        await self.counter.write(self.counter.value + 1)  # last, because it says that all else is ready


if __name__ == "__main__":
    group_options, run_options = ioc_arg_parser(default_prefix="SIM:", desc=__doc__)
    run(Tokamak(**group_options).pvdb, **run_options)
