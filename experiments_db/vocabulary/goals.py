"""Turns a `target`, and goals that have a `weight`, into formulas. Methods then meet only plain goals."""

from collections.abc import Mapping

from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.outcomes import Outcome

MISS = ".miss"  # ends the name of an outcome's distance from its target
SCORE = "weighted.score"


class Derived(Outcome):
    """A goal that stands for declared ones."""


def goals_among(outcomes: Mapping[str, Outcome]) -> list[str]:
    """The parts of a weighted score keep their direction, but are no goals of their own."""
    if isinstance(outcomes.get(SCORE), Derived):
        return [SCORE]
    return [name for name, outcome in outcomes.items() if outcome.goal]


def with_derived_goals(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """Adds `y.miss` = |y - target| and `weighted.score` = sum(weight * y). A miss or a minimum counts against that.

    Raises ValueError with the cause.
    """
    goals = {name: one for name, one in outcomes.items() if one.goal or one.target is not None}
    if any(isinstance(one, Derived) for one in goals.values()):
        return dict(outcomes)
    weighted = {name: one.weight * (one.sign if one.goal else -1) for name, one in goals.items() if one.weight}
    if weighted and (lacking := [name for name in goals if name not in weighted]):
        raise ValueError(f"weight is for every goal or for none. Give it to {listing(lacking)}")
    added: dict[str, Outcome] = {}
    if len(weighted) > 1:
        terms = (f"{weight:+} * {_term(name, goals[name])}" for name, weight in weighted.items())
        added[SCORE] = Derived(goal="maximize", formula=" ".join(terms).removeprefix("+"))
    found = {}
    for name, one in outcomes.items():  # the goals keep their order
        found[name] = one
        if one.target is not None:
            added[name + MISS] = found[name + MISS] = Derived(goal="minimize", formula=_term(name, one), unit=one.unit)
    if taken := [name for name in added if name in outcomes]:
        raise ValueError(f"the name {taken[0]!r} is needed for the goal. Rename that outcome")
    return found | added


def _term(name: str, outcome: Outcome) -> str:
    quoted = name if name.isidentifier() else f"`{name}`"
    return quoted if outcome.target is None else f"abs({quoted} {-outcome.target:+})"
