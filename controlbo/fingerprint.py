"""Digests of all that decides a run, so that a stored run is used again only where it would come out the same."""

import hashlib
import importlib
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


_PACKAGES = ("controlbo", "adapters", "experiments_db")
_LIBRARIES = ("controlbo", "numpy", "scipy", "torch", "botorch", "gpytorch", "torax")


def digest(*parts: object) -> str:
    """`parts` must be plain Python, whose repr is exact and whole."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@cache
def code_digest() -> str:
    """Of controlbo's own source, since a checkout changes without its version."""
    folders = [Path(importlib.import_module(name).__path__[0]) for name in _PACKAGES]
    files = [path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in (".py", ".safetensors")]
    return digest(*(hashlib.sha256(path.read_bytes()).hexdigest() for path in files if path.is_file()))


@cache
def software_digest() -> str:
    return digest(
        code_digest(), [[one.version for one in metadata.distributions(name=name)][:1] for name in _LIBRARIES]
    )


def shots_digest(shots: "pd.DataFrame") -> str:
    return digest(*((name, column.tolist()) for name, column in shots.items()))
