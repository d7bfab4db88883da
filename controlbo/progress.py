"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # the task, the steps done, and the steps in all


def silently(task: str, done: int, total: int) -> None:
    """The progress report of a caller that wants none."""
