"""Tells the people who run expensive machines which shot to try next.

Only the names in `__all__`, `controlbo.results` and `controlbo.gest.Generator` are public.
"""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

from experiments_db.vocabulary.errors import ControlboError, ControlboWarning, Infeasible, InputError, StoreError

if TYPE_CHECKING:
    from controlbo.campaign import Campaign
    from controlbo.qmamba.minimizing import minimize
    from controlbo.qmamba.policy import Policy
    from controlbo.results import Best, Override
    from experiments_db.vocabulary.inputs import Context, Parameter
    from experiments_db.vocabulary.outcomes import Outcome
    from experiments_db.vocabulary.records import Trial

__all__ = [
    "Best",
    "Campaign",
    "Context",
    "ControlboError",
    "ControlboWarning",
    "Infeasible",
    "InputError",
    "Outcome",
    "Override",
    "Parameter",
    "Policy",
    "StoreError",
    "Trial",
    "minimize",
]

# BoTorch's linear_operator calls it on import. Users can do nothing about that, and pyproject.toml bounds torch.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is (deprecated|not supported)", FutureWarning)

_HOMES = {
    "Best": "controlbo.results",
    "Campaign": "controlbo.campaign",
    "Context": "experiments_db.vocabulary.inputs",
    "Outcome": "experiments_db.vocabulary.outcomes",
    "Override": "controlbo.results",
    "Parameter": "experiments_db.vocabulary.inputs",
    "Policy": "controlbo.qmamba.policy",
    "Trial": "experiments_db.vocabulary.records",
    "minimize": "controlbo.qmamba.minimizing",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `controlbo --help` starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'controlbo' has no attribute {name!r}")
    _check_installation()
    return getattr(importlib.import_module(_HOMES[name]), name)


def _check_installation() -> None:
    from importlib import metadata

    if any(metadata.distributions(name="adapters")):
        raise ControlboError(
            "AdapterHub's package `adapters` is installed here, and it shares a folder with controlbo's own. "
            "Install controlbo in a virtual environment without it."
        )
