"""Loads an object that a campaign file names as "module:attribute"."""

import ast
import hashlib
import importlib
import importlib.util
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from experiments_db.vocabulary.errors import InputError


def load_object(reference: str, folder: Path) -> Any:
    """A module beside the campaign file comes first, and then any installed one."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", reference):
        raise InputError(f'{reference!r} must have the form "module:name".')
    name, attribute = reference.split(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    # Loaded by path, since two campaigns may each have a module of this name.
    path = folder / f"{name}.py"
    spec = importlib.util.spec_from_file_location(f"_campaign_{name}", path) if path.is_file() else None
    try:
        if spec and spec.loader:
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(name)
        return reduce(getattr, attribute.split("."), module)
    except Exception as error:
        raise InputError(f"Cannot load {reference!r} from {folder}: {type(error).__name__}: {error}") from error


def sets_true(reference: str, folder: Path, attribute: str) -> bool:
    """Whether the object's file beside the campaign's gives it `attribute = True`, without running that file."""
    module, _, name = reference.partition(":")
    try:
        statements = ast.parse((folder / f"{module}.py").read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False
    inside = [one for own in statements if isinstance(own, ast.ClassDef) and own.name == name for one in own.body]
    return f"{name}.{attribute} = True" in map(ast.unparse, statements) or any(
        ast.unparse(one) in (f"{attribute} = True", f"{attribute}: bool = True") for one in inside
    )


def source_digest(reference: str, folder: Path) -> str | None:
    """Of the file that `load_object` has loaded for `reference`, where there is one."""
    name = reference.split(":")[0]
    path = folder / f"{name}.py"
    if not path.is_file():
        path = Path(getattr(sys.modules.get(name), "__file__", None) or path)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
