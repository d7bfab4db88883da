"""Asks the person at the terminal. Prompts go to standard error, so that standard output stays the result's."""

import select
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from experiments_db.vocabulary.errors import InputError

T = TypeVar("T")


def nobody_there() -> bool:
    """Whether standard input has already ended. It does not wait."""
    with suppress(OSError, ValueError, AttributeError):
        if not sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]:
            return not sys.stdin.buffer.peek(1)  # type: ignore[union-attr]
    return sys.stdin is None


def prompt(question: str, understand: Callable[[str], T]) -> T:
    """Asks until `understand` raises no InputError. Raises EOFError when the input ends."""
    while True:
        print(question, end=" ", file=sys.stderr, flush=True)
        if not (line := sys.stdin.buffer.readline()):
            print(file=sys.stderr)
            raise EOFError
        try:
            return understand(line.decode().strip())
        except UnicodeDecodeError:
            print("That is not UTF-8. Type it again, or set the terminal to UTF-8.", file=sys.stderr)
        except InputError as error:
            print(error, file=sys.stderr)
