"""Follows a shot while it runs: forecasts it, and replans or stops it as `[method.live]` or an operator says.

Whatever goes wrong here, the shot goes on as it was last planned, and its result is collected.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from adapters.protocols import Adapter, Closable, NotFired, Stream, Streaming
from controlbo.engine import interventions
from controlbo.engine.gatekeeper import Gatekeeper
from controlbo.engine.operators import Glimpse, Operator
from controlbo.engine.replanning import new_plan
from controlbo.results import Forecast
from controlbo.spec import Live
from experiments_db.queries.unfinished import last_sample
from experiments_db.storage.changes import intervened
from experiments_db.storage.trials import Guard
from experiments_db.vocabulary.errors import ControlboError, InputError, StoreError, listing, warn
from experiments_db.vocabulary.records import Intervention, Result, Trace, Trial

if TYPE_CHECKING:
    from controlbo.surrogates.inside.forecaster import Forecaster

PAUSES = (0.002, 0.5)  # s, the least and the most between two looks at a machine that has nothing new
TIME_TO_REPLAN = 2.0  # s that a real machine is taken to run on meanwhile, unless it has taken longer before
OUTAGE = 600.0  # s for which a machine that cannot be read is tried again
BY_THE_OPERATOR = "by the operator"


@dataclass
class Pilot:
    settings: Callable[[], Live | None]
    keeper: Callable[[], Gatekeeper]  # with the rules of this moment
    forecaster: Callable[[], Forecaster]
    operator: Operator
    guard: Guard
    time_to_replan: float = TIME_TO_REPLAN

    def prepare(self, adapter: Adapter) -> Flight | None:
        """Does all that is slow or may be refused, before a shot is proposed. Gives None without `[method.live]`."""
        if not (live := self.settings()):
            return None
        from controlbo.engine.stop_rule import best_so_far, says_stop

        if not isinstance(adapter, Streaming):
            raise InputError(
                "[method.live] needs an adapter that can stream a shot: command, tokamak, or python with the methods "
                "start, read and result. Without one, use `forecast` and `replan` on the shot's files."
            )
        for order, key, wanted in (("steer", "replan", live.replan), ("abort", "stop_if", live.stop_if)):
            if wanted and order not in adapter.orders:
                raise InputError(f"[method.live] {key} needs an adapter with the method {order}.")
        keeper = self.keeper()
        if live.stop_if:
            says_stop(keeper.problem, live.stop_if, Forecast(time=0, outcomes={}, events={}, states={}), {})
        best = best_so_far(keeper.problem, keeper.stored.frame([keeper.log.campaign], own=keeper.log.campaign))
        forecaster = self.forecaster()
        if live.every >= (horizon := forecaster.model.layout.steps * forecaster.model.layout.step):
            lasts = keeper.problem.time_in_words(horizon)
            raise InputError(f"[method.live] every must be shorter than a shot, which lasts {lasts}.")
        return Flight(self, live, adapter, adapter.origin == "measured", keeper, forecaster, best)


@dataclass
class Flight:
    """One shot. Times are in seconds on its own clock."""

    pilot: Pilot
    live: Live
    adapter: Streaming
    real_time: bool  # a simulator waits while it is not read
    keeper: Gatekeeper
    forecaster: Forecaster
    best: Mapping[str, float]
    trial: Trial = field(init=False)  # as it is being run
    _stream: Stream = field(init=False)
    _traces: Mapping[str, Trace] = field(default_factory=dict)
    _latest: float = 0.0  # the time of the latest sample
    _received: float = 0.0  # when that came, on this computer's clock
    _over: bool = False
    _unreadable_since: float | None = None
    _forecast: Forecast | None = None
    _warned: set[str] = field(default_factory=set)

    def fly(self, trial: Trial) -> Result | NotFired:
        self.trial, self._received = trial, time.monotonic()
        if isinstance(stream := self.adapter.stream(deepcopy(trial)), NotFired):
            return stream
        with ExitStack() as stack:
            self._stream = stream
            if isinstance(stream, Closable):
                stack.callback(stream.close)
            try:
                with self._going_on("is no longer followed"):
                    self._follow()
            finally:
                self.pilot.operator.follow(None)
            result = stream.result()
        lacking = {name: trace for name, trace in self._traces.items() if name not in result.traces}
        if lacking and not (result.failed or interventions.stop_reason(self.trial)):
            warn(f"The result of trial {trial.id} lacks the whole of {listing(lacking)}, so it has what was streamed.")
        return replace(result, traces={**lacking, **result.traces})

    def _follow(self) -> None:
        due, pause = self.live.every, PAUSES[0]
        while not (self._over or interventions.stop_reason(self.trial)):
            before = self._latest
            self._try_to_read(due)
            wish = None if self._over else self.pilot.operator.wish()
            if wish == "stop":
                with self._going_on("was not stopped"):
                    self._stop(BY_THE_OPERATOR)
            elif not self._over and (wish or self._latest >= due * (1 - 1e-9)):
                with self._going_on("goes on as planned"):
                    self._look(asked_to_replan=wish == "replan")
                due = self.live.every * (math.floor(self._latest / self.live.every + 1e-9) + 1)
            elif self._latest == before and not self._over:
                time.sleep(pause := min(2 * pause, PAUSES[1]))
                continue
            pause = PAUSES[0]
            self.pilot.operator.follow(Glimpse(self.trial, self._traces, self._forecast, self.adapter.orders))

    def _try_to_read(self, until: float) -> None:
        """A real machine may be out of reach for a while. Only its result can say more after that."""
        try:
            self._read(until)
            self._unreadable_since = None
        except ControlboError:
            self._unreadable_since = self._unreadable_since or time.monotonic()
            if not self.real_time or time.monotonic() - self._unreadable_since >= OUTAGE:
                raise

    def _read(self, until: float) -> None:
        if (traces := self._stream.read(until)) is None:
            self._over = True
        elif traces is not self._traces:
            self._traces = traces
            if (latest := last_sample(self.keeper.problem, traces)) > self._latest:
                self._latest, self._received = latest, time.monotonic()

    def _clock(self) -> float:
        """Gives the time that the shot may have reached by now."""
        if not self.real_time:
            return self._latest
        self._read(0.0)
        return self._latest + time.monotonic() - self._received

    def _look(self, asked_to_replan: bool) -> None:
        from controlbo.engine.stop_rule import says_stop
        from controlbo.surrogates.inside.telling import forecast_of

        seen = self._latest
        if (keeper := self.pilot.keeper()) is not self.keeper:  # the file has been edited
            self.live = self.pilot.settings() or Live(every=self.live.every)
            self.forecaster, self.keeper = self.pilot.forecaster(), keeper
        problem, orders = keeper.problem, self.adapter.orders
        shot = self.forecaster.under_way(self._traces, problem.inputs)
        if (self.live.replan or asked_to_replan) and "steer" in orders:
            with self._going_on("goes on as planned"):
                began = time.monotonic()
                frozen = max(self._require_in_time(seen), shot.played) + self.pilot.time_to_replan * self.real_time
                plan = new_plan(keeper, self.forecaster, self.trial, shot, frozen, "driver")
                self.pilot.time_to_replan = max(TIME_TO_REPLAN, 2 * (time.monotonic() - began))
                if plan:
                    self._steer(plan, seen)
                elif asked_to_replan:
                    raise ControlboError("Nothing that can still be changed promises more.")
        self._forecast = forecast_of(self.forecaster, shot, self.trial.parameters | self.trial.context, self.live.every)
        if self.live.stop_if and "abort" in orders and says_stop(problem, self.live.stop_if, self._forecast, self.best):
            self._require_in_time(seen)
            self._stop(f"at {problem.time_in_words(self._latest)}, since {self.live.stop_if}")

    def _require_in_time(self, seen: float) -> float:
        if (now := self._clock()) - seen >= self.live.every:
            raise ControlboError("Its forecast came too late. Give [method.live] every more time.")
        return now

    def _steer(self, plan: Intervention, seen: float) -> None:
        now, old = self._require_in_time(seen), self.trial.parameters | self.trial.context
        if not all(
            waveform.keeps_past(old, old | plan["parameters"], now) for waveform in self.keeper.problem.curves.values()
        ):
            raise ControlboError("Its new plan came too late.")
        self._order({**plan, "time": now}, lambda: self._stream.steer(deepcopy(self.trial)))

    def _stop(self, reason: str) -> None:
        layout = self.forecaster.model.layout
        horizon = max((layout.steps - 1.5) * layout.step, self._latest + self.live.every)
        self._order({"time": self._latest, "stop": reason, "horizon": horizon, "taken": None}, self._stream.abort)

    def _order(self, order: Intervention, send: Callable[[], bool]) -> None:
        """Sends it only once it is on disk. If no answer comes, that stays on record, and no plan follows it."""
        earlier = self.trial.interventions
        if self._over:
            return
        if "parameters" in order and any(one["taken"] is None for one in earlier):
            raise ControlboError("The machine has not answered its last plan.")
        self._record([*earlier, order])
        answered: list[Intervention] = [*earlier, {**order, "taken": send()}]
        self.trial = self.trial.after(answered)  # if it cannot be stored now, the result brings it
        self._record(answered)
        if not answered[-1]["taken"]:
            raise ControlboError("The machine declined the order.")

    def _record(self, all_so_far: list[Intervention]) -> None:
        """The journal is enough, so a shot can be stopped while the database is away."""
        log, change = self.keeper.log, intervened(self.trial, all_so_far)
        try:
            if not log.commit([change], self.pilot.guard):
                raise ControlboError("Someone has settled it meanwhile.")
        except StoreError:
            if not log.keep(change):
                raise
        self.trial = self.trial.after(all_so_far)

    @contextmanager
    def _going_on(self, so: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (kind := "".join(filter(str.isalpha, str(error)))) not in self._warned:
                self._warned.add(kind)
                why = error if isinstance(error, ControlboError) else f"{type(error).__name__}: {error}"
                warn(f"At {self.keeper.problem.time_in_words(self._latest)}, trial {self.trial.id} {so}. {why}")
