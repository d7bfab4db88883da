"""The table of kinds. Nothing outside this folder asks which kind of method a campaign has."""

from typing import Any

from controlbo.kinds import bayesian, bilevel, qmamba
from controlbo.kinds.base import Kind
from controlbo.spec import Config
from experiments_db.vocabulary.errors import nearest

KINDS: dict[str, type[Kind]] = {
    "gp": bayesian.GP,
    "multiscale": bayesian.Multiscale,
    "bilbo": bilevel.Bilbo,
    "qmamba": qmamba.QMamba,
    "builtin": bayesian.BuiltIn,
    "random": bayesian.Random,
    "paper": bayesian.Paper,
    "model": bayesian.ModelAlone,
    "botorch": bayesian.StockBoTorch,
    "trustedrand": bilevel.TrustedRand,
    "nested": bilevel.Nested,
}
WITH_LEVELS: dict[str, type[Kind]] = {"random": bilevel.Random, "paper": bilevel.Paper}  # what these names then mean


def kind_of(config: Config) -> type[Kind]:
    """Raises ValueError, with the cause, if there is no such kind or it cannot work on this campaign."""
    name = config.method.kind
    if name not in KINDS and ":" not in name and name not in (added := bayesian.installed_methods()):
        raise ValueError(f"[method] kind: there is no method {name!r}. {nearest(name, [*KINDS, *added])}")
    kind = (KINDS | WITH_LEVELS if config.bilevel else KINDS).get(name, bayesian.Own)
    kind.check(config)
    return kind


def with_defaults(table: dict[str, Any]) -> dict[str, Any]:
    """A campaign file as it was read, with the kind that it implies. What is malformed is left for validation."""
    parameters, adapter, method = table.get("parameters"), table.get("adapter"), table.get("method", {})
    if not isinstance(method, dict):
        return table
    if isinstance(adapter, dict) and adapter.get("kind") == "evolution":
        goal = "lowest" if "function" in adapter and "optimum" not in adapter else "log_error"
        return {"outcomes": {goal: {"goal": "minimize"}}} | table | {"method": {"kind": "qmamba"} | method}
    if isinstance(parameters, dict) and any(isinstance(one, dict) and "level" in one for one in parameters.values()):
        return table | {"method": {"kind": "bilbo"} | method}
    return table
