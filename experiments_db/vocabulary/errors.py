"""The errors that users are meant to see, and the wording they share."""

import contextlib
import difflib
import functools
import inspect
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

# How the names of the source files begin that are not the user's.
OURS = (
    *(f"{Path(__file__).parents[2] / package}{os.sep}" for package in ("controlbo", "adapters", "experiments_db")),
    contextlib.__file__,
    functools.__file__,
)


class ControlboError(Exception):
    """Base of every error that carries a message for the user."""


class InputError(ControlboError):
    """The input was wrong, and nothing changed."""


class StoreError(ControlboError):
    """The database could not do its work: it is locked, full or out of reach."""


class Infeasible(ControlboError):
    """The shots show that no setting meets the outcomes named in `constraints`."""

    def __init__(self, message: str, constraints: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.constraints = list(constraints)


class ControlboWarning(UserWarning):
    """The work went on, but the user should know how."""


def warn(message: str) -> None:
    """Points at the line of the user's program that led here."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(OURS):
        frame = frame.f_back
        level += 1
    warnings.warn(message, ControlboWarning, stacklevel=level)


def sentence(cause: str) -> str:
    """With a full stop, unless it has its ending."""
    return cause + ("" if cause.endswith((".", "?", "}")) else ".")


def nearest(word: str, valid: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the right ones."""
    names = list(valid)
    if not names:
        return "There are none."
    folded = {name.casefold(): name for name in names}
    if close := difflib.get_close_matches(word[:200].casefold(), folded, n=1, cutoff=0.5):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from {listing(names)}."


def listing(items: Iterable[object], most: int = 12) -> str:
    """Items joined by commas, cut short where there are many."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
