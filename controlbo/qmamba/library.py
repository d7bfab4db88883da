"""A campaign's policies: trains them from stored episodes, keeps them in the database, and hands them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from adapters.evolution.actions import Actions
from adapters.evolution.episodes import BEST
from adapters.evolution.machine import ProblemSet
from adapters.protocols import Policy
from controlbo.fingerprint import digest, software_digest
from controlbo.progress import Progress
from controlbo.qmamba import rules
from controlbo.qmamba.corpus import load_corpus
from controlbo.qmamba.policy import BatchedPolicy
from controlbo.qmamba.teachers import SPECIALISTS, Specialist
from controlbo.qmamba.tuning import rule_of, tuned
from controlbo.results import TrainedPolicy
from controlbo.spec import POLICY_ARTIFACT, PolicySettings
from controlbo.threads import one_thread
from experiments_db.queries.history import History
from experiments_db.storage.artifacts import artifact_details, load_artifact, save_artifact
from experiments_db.vocabulary.errors import InputError, nearest
from experiments_db.vocabulary.records import Artifact

RULES = ("default", "constant", "shade", "teacher")  # that suit every algorithm
SCORED_BY = "loss on held-back episodes"
MILESTONES = 6  # epochs at which the policy is scored and a checkpoint stored


@dataclass(frozen=True)
class PolicyLibrary:
    history: History
    campaign: str
    seed: int
    settings: PolicySettings
    problem_set: ProblemSet | None  # None where the episodes are a user's own
    progress: Progress

    @property
    def features(self) -> list[str]:
        return list(self.problem_set.settings.search.features if self.problem_set else self.settings.states or ())

    @property
    def optional(self) -> Sequence[str]:
        return self.problem_set.settings.search.optional if self.problem_set else ()

    @property
    def actions(self) -> Actions:
        return self.problem_set.settings.search.actions if self.problem_set else Actions(self.settings.actions or {})

    @property
    def signals(self) -> list[str]:
        return [*self.features, *self.actions.names, BEST]

    def required_problems(self) -> ProblemSet:
        if self.problem_set is None:
            raise InputError(
                'Playing episodes needs kind = "evolution" under [adapter]. `Campaign.policy` steers your own code.'
            )
        return self.problem_set

    def stored(self) -> Artifact:
        artifact = load_artifact(self.history.store, self.campaign, POLICY_ARTIFACT)
        if artifact is None:
            raise InputError("There is no policy yet. `collect` or `import` episodes, and then run `controlbo train`.")
        if not BatchedPolicy.from_bytes(artifact.weights).fits(self.features, self.actions, self.optional):
            raise InputError("The stored policy has other states or actions than the file. Run `controlbo train`.")
        return artifact

    def by_hash(self, sha256: str) -> Policy | None:
        artifact = self.stored()
        return BatchedPolicy.from_bytes(artifact.weights) if artifact.sha256 == sha256 else None

    def teachers(self) -> dict[str, Policy]:
        settings = self.required_problems().settings
        names = settings.teachers or self._specialists() or ["teacher", "shade"]
        self._check(names, RULES, "[adapter] teachers: there is no rule")
        return {name: self.contender(name)[0] for name in names}

    def _specialists(self) -> list[str]:
        return list(SPECIALISTS) if self.required_problems().settings.algorithm == "portfolio" else []

    def _check(self, names: Sequence[str], usual: Sequence[str], complaint: str) -> None:
        known = [*usual, *self._specialists()]
        for name in names:
            if name not in known:
                raise InputError(f"{complaint} {name!r}. {nearest(name, known)}")

    def contenders(self, names: Sequence[str]) -> dict[str, tuple[Policy, object]]:
        self._check(names, ("qmamba", "cloning", "random", *RULES), "There is no policy")
        if "qmamba" in names:
            self.stored()  # its absence should cost no tuning
        return {name: self.contender(name) for name in names}

    def contender(self, name: str) -> tuple[Policy, object]:
        """A policy by name, tuned or trained first if need be, and what tells it from others of that name."""
        problem_set = self.required_problems()
        if name in ("qmamba", "cloning"):
            artifact = self.stored() if name == "qmamba" else self._trained("cloning", "cloning")
            return BatchedPolicy.from_bytes(artifact.weights), artifact.sha256
        if name in ("constant", "teacher"):
            kind = f"{name} {digest(problem_set.fingerprint(), self.seed)}"
            if not (found := artifact_details(self.history.store, self.campaign, kind)):
                found = tuned(problem_set, name == "teacher", self.seed, self.progress)
                save_artifact(self.history.store, self.campaign, kind, Artifact(b"", found))
            return rule_of(problem_set, found), found
        if name in SPECIALISTS:
            return Specialist(SPECIALISTS[name]), None
        rule = {"random": rules.RandomActions, "default": rules.Default, "shade": rules.Shade}[name]
        return rule(problem_set.settings.search), None  # type: ignore[return-value]

    def train(self) -> TrainedPolicy:
        artifact = self._trained(POLICY_ARTIFACT, self.settings.loss)
        details: Any = {key: value for key, value in artifact.details.items() if key != "recipe"}
        return {"trained": "policy", "model": artifact.sha256} | details

    def _trained(self, kind: str, loss: str) -> Artifact:
        store, epochs = self.history.store, self.settings.epochs
        datasets = self.settings.train_on or self.history.imported(traced=True)
        corpus = load_corpus(self.history, datasets, self.features, self.actions, self.optional)
        how = (loss, self.settings.conservatism, self.seed)
        recipe = digest(corpus.digest(), self.features, self.actions.levels, *how, epochs, software_digest())
        if (done := load_artifact(store, self.campaign, kind)) and done.details["recipe"] == recipe:
            return done

        from controlbo.qmamba.training import Trainer

        trainer, chosen, scores = Trainer(corpus, self.features, self.actions, *how, self.settings.device), b"", []
        if checkpoint := load_artifact(store, self.campaign, f"checkpoint {recipe}"):
            chosen, scores = trainer.resume(checkpoint.weights), checkpoint.details["scores"]
        first = scores[-1]["epoch"] if scores else 0
        doing = f"Training the {kind}" + f", from epoch {first}" * bool(first)
        for epoch in range(first + 1, epochs + 1):
            self.progress(doing, epoch - 1, epochs)
            with one_thread(self.settings.threads):
                fitted = trainer.epoch(epoch - 1, epochs)
            if epoch * MILESTONES // epochs > (epoch - 1) * MILESTONES // epochs:
                with one_thread():
                    scores.append({"epoch": epoch, "loss": fitted, "score": trainer.held_back_loss()})
                if _choice(scores, epochs) == epoch:
                    chosen = trainer.steering().to_bytes()
                state = Artifact(trainer.checkpoint(chosen), {"scores": scores})
                save_artifact(store, self.campaign, f"checkpoint {recipe}", state)
        self.progress(doing, epochs, epochs)
        details = {"recipe": recipe, "datasets": datasets, "episodes": len(corpus.real), "scored_by": SCORED_BY}
        details |= {"chosen_epoch": _choice(scores, epochs), "epochs": scores}
        return save_artifact(store, self.campaign, kind, Artifact(chosen, details))


def _choice(scores: list[dict[str, Any]], epochs: int) -> int:
    """The best epoch of the second half. Earlier values have not yet felt distant rewards, so their loss is too low."""
    late = [one for one in scores if 2 * one["epoch"] > epochs] or scores[-1:]
    return int(min(late, key=lambda one: one["score"])["epoch"])
