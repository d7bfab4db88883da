"""The sizes past which a file is refused. docs/reference/data.md lists them."""

from experiments_db.vocabulary.errors import InputError

FILE_BYTES = 100 * 10**9
UNPACKED_BYTES = 10**9  # of the formats that are compressed as a whole, or cannot be read in pieces
COLUMNS = 10_000
CELL_CHARACTERS = 100_000
LINE_CHARACTERS = 10**7
SHOT_VALUES = 10**8
FILE_VALUES = 10**10
YAML_BYTES = 100 * 10**6
YAML_VALUES = 20 * 10**6
YAML_DEPTH = 50
SERVER_SHOTS = 100_000


def within(size: int, limit: int, what: str) -> None:
    """`what` ends the sentence "the limit is 10,000 ..."."""
    if size > limit:
        raise InputError(f"it is past the limit of {limit:,} {what}.")
