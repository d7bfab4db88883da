"""`Campaign`: the Python face of a campaign file and its database."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from adapters.protocols import Closable, Setup
from controlbo.config import Config, load_config
from controlbo.evaluation.fanout import Workers
from controlbo.evaluation.fingerprint import digest
from controlbo.evaluation.ledger import Ledger
from controlbo.evaluation.standing import standing
from controlbo.loop import Driver
from controlbo.methods.protocols import Situation
from controlbo.openings import warn_of_blind_start, warn_of_renaming
from controlbo.planner import Planner
from controlbo.progress import Progress, silently
from controlbo.safety import broken_rules, last_setting
from controlbo.spool import Spool
from controlbo.stopping import Confirm, TerminalOperator
from controlbo.workshop import Workshop
from experiments_db.columns import usable
from experiments_db.database import Database
from experiments_db.entries import by_name, checked_count, checked_result
from experiments_db.errors import ControlboError, InputError, listing, warn
from experiments_db.history import History
from experiments_db.journal import Journal
from experiments_db.records import Result, Trial
from experiments_db.store import Store, database_url

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from controlbo.methods.qmamba.policy import Policy
    from controlbo.report.material import Material

MAX_BATCH = 1000


@dataclass(frozen=True)
class Best:
    """What the model believes is best. With several goals, `pareto` holds the whole front."""

    parameters: dict[str, Any]
    context: dict[str, Any]
    prediction: dict[str, Any]
    pareto: list["Best"] = field(default_factory=list)


class Campaign(Database):
    """Use `Campaign.open`. All state is in the database, so any number of these may be open at once."""

    def __init__(self, path: Path, progress: Progress) -> None:
        config, self._path = load_config(path), path.absolute()
        self._file, self._folder, self._progress = path.resolve(), path.resolve().parent, progress
        try:
            store = Store(database_url(config.database, self._folder))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        super().__init__(store, config, config.name)
        self._journal = Journal.beside(self._file, config.name)
        self._adopt(config)

    @classmethod
    def open(cls, path: str | Path, *, progress: Progress = silently) -> Self:
        """Reads the campaign file. Long work calls `progress(task, done, total)`."""
        return cls(Path(path), progress)

    @property
    def name(self) -> str:
        return self._config.name

    def collect(
        self,
        shots: int = 4000,
        *,
        dataset: str | None = None,
        scenario: str = "archive",
        workers: int = 1,
        scheduler: str | None = None,
    ) -> dict[str, Any]:
        """Stores simulated shots: the tokamak's archive or its campaign's scenario, or episodes for a policy."""
        from controlbo.evaluation.collecting import collect_episodes, tokamak_source

        if scenario not in ("archive", "campaign"):
            raise InputError(f"The scenario must be archive or campaign, not {scenario!r}.")
        config, shots, spread = self._config, checked_count("shots", shots), Workers(workers, scheduler)
        if config.episodic:
            name = dataset or "episodes"
            return collect_episodes(
                self._workshop.studio(), shots, name, spread, lambda source: self._import([source], name)
            )
        if config.adapter.kind != "tokamak":
            raise InputError(
                '`collect` needs a simulated machine: set kind = "tokamak" or "evolution" under [adapter].'
            )
        if spread != Workers():
            warn("The tokamak's shots are simulated together in this process, so the workers are not used.")
        source = tokamak_source(config.adapter.build(self._setup()), shots, scenario, config.seed, self._progress)
        return self._import([source], dataset or ("archive" if scenario == "archive" else "recorded"))

    def train(self) -> dict[str, Any]:
        """Fits the dynamics model and the hazard, or the policy, stores that, and reports its held-out figures."""
        if self._config.episodic:
            return self._workshop.studio().train()
        return self._workshop.learner().train(self._config.seed, self._progress)

    def policy(self) -> "Policy":
        """The trained policy of a Q-Mamba campaign."""
        from controlbo.methods.qmamba.policy import Policy

        return Policy(self._workshop.studio().stored().weights)

    def replay(
        self,
        methods: Sequence[str] | None = None,
        *,
        dataset: str | None = None,
        steps: int = 20,
        seeds: int = 10,
        chronological: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> dict[str, Any]:
        """Compares methods on recorded shots. No trial is stored, but each run is, so the same call resumes."""
        from controlbo.evaluation.replay import compare

        self._require_settings("replay")
        steps, numbers, ledger = checked_count("steps", steps), self._seeds(seeds), self._ledger(workers, scheduler)
        return compare(self._workshop.stage(dataset, methods), steps, numbers, chronological, ledger)

    def simulate(
        self,
        methods: Sequence[str] | None = None,
        *,
        shots: int = 20,
        seeds: int = 10,
        workers: int = 1,
        scheduler: str | None = None,
    ) -> dict[str, Any]:
        """Compares methods in campaigns on the file's adapter, which must be a built-in simulator. It resumes too."""
        from controlbo.evaluation.simulation import simulate

        shots, numbers, ledger = checked_count("shots", shots), self._seeds(seeds), self._ledger(workers, scheduler)
        if self._config.episodic:
            from controlbo.evaluation.policies import compare

            return compare(self._workshop.studio(), methods, shots, numbers, ledger)
        return simulate(self._workshop.bench(methods), shots, numbers, ledger)

    def ask(self, context: Mapping[str, Any] | None = None, *, new: bool = False) -> Trial:
        """The next shot. One that is already proposed for this context is given again, unless `new`."""
        return self.ask_many(1, context, new=new)[0]

    def ask_many(self, count: int, context: Mapping[str, Any] | None = None, *, new: bool = False) -> list[Trial]:
        """Tops the proposed trials of this context up to `count`, or with `new` makes `count` more."""
        if checked_count("count", count) > MAX_BATCH:
            raise InputError(f"count may be at most {MAX_BATCH}.")
        self._require_settings("ask")
        self._log.catch_up()
        planner = self._planner
        checked = planner.context(context)
        self._warn_before_proposing(planned=True)
        if new:
            return [trial for _ in range(count) if (trial := planner.propose(checked))]
        while len(waiting := planner.waiting(checked)) < count:
            planner.propose(checked, unless=lambda: len(planner.waiting(checked)) >= count)
        trials = self._log.all()
        for trial in waiting[:count]:
            previous = last_setting([t for t in trials if t.id < trial.id or t.fired], planned=True)
            if broken := broken_rules(self._config, trial.parameters, previous):
                advice = f"Unless it has been fired, `abandon` trial {trial.id} and ask again."
                warn(f"Trial {trial.id} breaks a rule: {listing(broken)}. {advice}")
        return deepcopy(waiting[:count])

    def tell(
        self,
        trial: int,
        outcomes: Mapping[str, float],
        *,
        measured: Mapping[str, Any] | None = None,
        at_least: Sequence[str] = (),
    ) -> Trial:
        """Records a result. `measured` is what inputs really were; `at_least` names outcomes that are lower bounds."""
        asked = self._trial(trial)
        told = Result(by_name(outcomes), by_name(measured), [at_least] if isinstance(at_least, str) else at_least)
        return self._planner.settle(asked, "completed", checked_result(self._config, asked, told))

    def fail(self, trial: int, reason: str) -> Trial:
        """Records that the shot ran and gave no result."""
        failed = self._planner.settle(self._trial(trial), "failed", Result(failed=str(reason)))
        if file := Spool(self._setup()).leftover(failed):
            warn(f"{file} holds output of trial {trial}. If that is its result, enter it with `amend`.")
        return failed

    def abandon(self, trial: int) -> Trial:
        """Records that the shot never ran."""
        return self._planner.settle(self._trial(trial), "abandoned", Result())

    def run(
        self,
        shots: int,
        *,
        on_shot: Callable[[Trial], None] = lambda trial: None,
        confirm: Confirm | None = None,
        max_failures: int = 3,
    ) -> list[Trial]:
        """Recovers open shots, drives `shots` more through the adapter, and calls `on_shot` once each is stored.

        `confirm` sees each proposal, and gives the parameters to fire, or None to skip it.
        """
        shots, max_failures = checked_count("shots", shots, least=0), checked_count("max_failures", max_failures)
        self._reread(driving=False)
        self._workshop.method()  # an untrained model is refused before anything is stored
        finished: list[Trial] = []

        def hear(trial: Trial) -> None:
            finished.append(trial)
            on_shot(trial)

        setup, operator = self._setup(), TerminalOperator(confirm, hear)
        with ExitStack() as stack:
            claim = stack.enter_context(self._store.sole_driver(self.name))
            adapter = self._config.adapter.build(setup)
            if isinstance(adapter, Closable):
                stack.callback(adapter.close)
            if shots:
                self._warn_before_proposing(planned=False)
            stack.enter_context(operator.listening())
            spool = Spool(setup) if adapter.origin == "measured" else None
            try:
                return list(Driver(self._reread, adapter, operator, claim.check, spool, max_failures).drive(shots))
            except InputError as error:
                if finished:  # an InputError promises that nothing changed
                    raise ControlboError(f"The run stopped after {len(finished)} shots. {error}") from error
                raise

    def preview(self, context: Mapping[str, Any] | None = None) -> Trial:
        """What `run` would propose next, without the machine and without storing it.

        A context that is not given is taken from the last trial, or else from the middle of its range.
        """
        self._catch_up()
        self._warn_before_proposing(planned=False)
        trials, setup = self._log.all(), self._setup()
        declared = {name: self._config.context[name] for name in setup.observed}
        assumed = {name: own.choices[0] if own.choices else sum(own.bounds) / 2 for name, own in declared.items()}
        assumed |= {name: value for trial in trials[-1:] for name, value in trial.context.items() if name in declared}
        return self._planner.draft(trials, self._planner.context(assumed | by_name(context)), None, driven=True)[0]

    def best(self, context: Mapping[str, Any] | None = None) -> Best:
        """The setting that the model believes is best at this context, with its interval."""
        self._require_settings("best")
        self._catch_up()
        checked, config = self._planner.context(context), self._config
        situation = Situation(checked, memory=self._log.memory(len(self._log.all())))
        adviser = config.method.adviser(config, self._workshop.prior(config.method))
        found = adviser.best(usable(self._workshop.evidence()), situation, np.random.default_rng(config.seed))
        front = [Best(one.parameters, checked, one.prediction) for one in found]
        several = len(config.goals) > 1 and not config.bilevel
        return Best(front[0].parameters, checked, front[0].prediction, front if several else [])

    def status(self) -> dict[str, Any]:
        """Where the campaign stands."""
        self._catch_up()
        config, shots = self._config, self._history.frame(own=self.name)
        summary = {"name": self.name, "database": self._store.name, "method": config.method.kind}
        summary |= {"adapter": config.adapter.kind}
        return summary | {
            "datasets": dict(Counter(shots["dataset"])),
            "model": self._workshop.model_hash(),
            **standing(config, self._log.all(), shots[shots["dataset"] == self.name]),
        }

    def report(self, path: str | Path = "report.html", context: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Writes one HTML page that works offline. A context that is not given is chosen, and the page says so."""
        from controlbo.report.page import destination, write_report

        target = destination(path, [self._file, self._store.path, self._journal.path])
        return write_report(self._material(context), target)

    def figures(self, context: Mapping[str, Any] | None = None) -> dict[str, "Figure"]:
        """The report's matplotlib figures, by name."""
        from controlbo.report.views import figures

        return figures(self._material(context))

    def _material(self, context: Mapping[str, Any] | None) -> "Material":
        from controlbo.report.material import Material

        self._catch_up()
        return Material(self._config, self._history, self._workshop, self._planner, context, self._progress)

    def _adopt(self, config: Config) -> None:
        # A simulator's shots cost nothing, so deleting its database is a fresh start.
        real = not (config.simulated or config.adapter.kind == "replay") or self._journal.path.exists()
        history = History(self._store, config)
        log = history.log(config.name, self._journal if real else None)
        workshop = Workshop(config, self._folder, history, self._progress)
        self._config = self._problem = config
        self._history, self._log, self._workshop = history, log, workshop
        self._planner = Planner(config, log, config.seed, workshop.method, workshop.evidence, workshop.settings)

    def _reread(self, driving: bool = True) -> Planner:
        """The planner for the campaign file as it is now. What an adapter was built from cannot change under it."""
        old, refusal = self._config, ControlboError if driving else InputError
        try:
            new = load_config(self._path)
        except InputError as error:
            raise refusal(f"No shot is fired without the campaign file's rules. {error}") from None
        changed = [key for key in ("name", "database") if getattr(new, key) != getattr(old, key)]
        if not changed and repr(new) == repr(old):  # unlike ==, this takes a NaN for itself
            return self._planner
        if driving:
            tables = ("parameters", "context", "outcomes")
            changed += [key for key in tables if getattr(new, key).keys() != getattr(old, key).keys()]
            changed += ["adapter"] * (repr(new.adapter) != repr(old.adapter))
            changed += ["pool to replay"] * (old.adapter.kind == "replay")
        if changed:
            raise refusal(f"{self._path} has changed in its {listing(changed)}. Open it and run again.")
        self._adopt(new)
        return self._planner

    def _catch_up(self) -> None:
        """For those who only read, and may want to look into what stops the others."""
        self._log.catch_up(insist=False)

    def _trial(self, number: int) -> Trial:
        self._log.catch_up()
        return self._log.get(number)

    def _warn_before_proposing(self, planned: bool) -> None:
        trials = self._log.all()
        if not trials and not self._journal.path.exists():
            warn_of_renaming(self._config, self._file, self._history)
        warn_of_blind_start(self._config, last_setting(trials, planned), self._history)

    def _require_settings(self, verb: str) -> None:
        if self._config.episodic:
            raise InputError(
                f"`{verb}` is about settings, and a qmamba campaign learns a policy. "
                "`run` plays episodes with it, and `simulate` compares it with others."
            )

    def _seeds(self, count: int) -> range:
        return range(self._config.seed, self._config.seed + checked_count("seeds", count))

    def _ledger(self, workers: int, scheduler: str | None) -> Ledger:
        settings = digest(self._workshop.settings())
        return Ledger(self._store, self.name, settings, Workers(workers, scheduler), self._progress)

    def _setup(self) -> Setup:
        config = self._config
        policy = self._workshop.studio().steering if config.episodic else None
        return Setup(config, self.name, config.seed, self._folder, self._log.all, self.history, policy)

    def _signals(self) -> list[str]:
        if self._config.episodic:
            return self._workshop.studio().signals
        dynamics = self._config.method.dynamics
        return dynamics.states + dynamics.actuators if dynamics else []
