"""Loads an object that a campaign file names as "module:attribute", or that Python hands over in its place."""

import ast
import hashlib
import importlib
import importlib.util
import re
import sys
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from experiments_db.vocabulary.errors import OURS, ControlboError, InputError


class Given(str):
    """An object from a declaration in Python. It reads as the name that a campaign file would have for it."""

    target: Any
    token: str  # tells it from an earlier object of that name, as a notebook has them

    @classmethod
    def of(cls, target: Any, name: str | None = None) -> "Given":
        named = target if hasattr(target, "__qualname__") else type(target)
        given = cls(name or f"{named.__module__}:{named.__qualname__}")
        given.target = target
        given.token = uuid.uuid4().hex
        return given


def _keep_given(value: object, as_text: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, Given) else as_text(value)


Reference = Annotated[str, WrapValidator(_keep_given)]


@dataclass(frozen=True)
class UserCode:
    """A function or a class of the user's, which is loaded when it is first needed."""

    key: str  # of the campaign file, for messages
    reference: str
    folder: Path

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker loads it for itself, since its module has no name that could be imported."""
        return UserCode, (self.key, self.reference, self.folder)

    @cached_property
    def target(self) -> Any:
        target = load_object(self.reference, self.folder)
        if not callable(target):
            raise self.fault("must be a function or a class")
        return target

    def fingerprint(self) -> object:
        return self.reference, self.target and source_digest(self.reference, self.folder)

    def fault(self, what: str) -> InputError:
        return InputError(f"{self.key}: {self.reference} {what}.")

    @contextmanager
    def running(self, doing: str) -> Iterator[None]:
        """Turns whatever the user's code raises into an error that names it."""
        try:
            yield
        except ControlboError:
            raise
        except (Exception, SystemExit) as error:
            raise self.fault(f"failed {doing}: {describe(error).rstrip('.')}") from error


def describe(error: BaseException) -> str:
    """Words an exception, with the first line of the user's own code that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(OURS)]
    place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in frames[:1])
    return f"{type(error).__name__}: {error}{place}"


def load_object(reference: str, folder: Path) -> Any:
    """A module beside the campaign file comes first, and then any installed one."""
    if isinstance(reference, Given):
        return reference.target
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
    if isinstance(reference, Given):
        return getattr(reference.target, attribute, None) is True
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
    """Of the file that `load_object` has loaded for `reference`, if any, and of those beside it that it imports."""
    if isinstance(reference, Given):
        return reference.token
    name = reference.split(":")[0]
    path = folder / f"{name}.py"
    if not path.is_file():
        path = Path(getattr(sys.modules.get(name), "__file__", None) or path)
    return hashlib.sha256(b"".join(_with_imports(path))).hexdigest() if path.is_file() else None


def _with_imports(path: Path) -> Iterator[bytes]:
    """Gives the text of a module, and of each module in its folder that an import names there, directly or not."""
    files = [path]
    for file in files:
        yield (text := file.read_bytes())
        for line in re.findall(rb"^\s*(?:from|import)\s.*", text, re.MULTILINE):
            named = (path.with_name(f"{word.decode()}.py") for word in dict.fromkeys(re.findall(rb"\w+", line)))
            files += [one for one in named if one.is_file() and one not in files]
