"""The table of methods, from what each kind declares of the features."""

from collections.abc import Mapping

from controlbo.kinds import KINDS, bayesian
from controlbo.kinds.base import Kind
from controlbo.kinds.features import CONFLICTS, FEATURES, KEYS
from docs.generate import source

_IN_WORDS = {"several goals", "constraints", "nonlinear limits", "context", "fidelity"}  # the others are keys or values


def table(titles: Mapping[str, str]) -> str:
    """Has a column for each kind in `titles`. As in a campaign file, an unknown name is a user's own."""
    kinds = [KINDS.get(name, bayesian.Own) for name in titles]
    rows = [(_named(feature), *(_cell(kind, feature) for kind in kinds)) for feature in (*FEATURES, *KEYS)]
    return source.table(("Feature", *titles.values()), rows)


def conflicts() -> str:
    rows = [(" and ".join(map(_named, pair)), why[0].upper() + why[1:]) for pair, why in CONFLICTS.items()]
    return source.table(("Refused", "Because"), rows)


def _named(feature: str) -> str:
    return feature if feature in _IN_WORDS else f"`{feature}`"


def _cell(kind: type[Kind], feature: str) -> str:
    if feature in KEYS:
        return "yes" if feature in kind.keys else "unused"
    return "no" if feature in kind.refuses or (feature == "critical" and not kind.keeps_critical) else "yes"
