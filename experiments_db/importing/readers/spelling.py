"""Recognises numbers and gaps in the ways that people write them."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, time

GAPS = frozenset(
    {"", "-", "--", "---", "\u2013", "\u2014", "?", ".", "nan", "-nan", "+nan", "nat", "na", "n/a", "n.a.", "<na>"}
    | {"null", "none", "nil", "missing", "\\n", "1.#qnan", "-1.#ind", "-nan(ind)"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.ASCII | re.IGNORECASE)
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '\u2019])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_FORTRAN = re.compile(r"(?<=\d)[dD](?=[+-]\d+$)")
_LONGEST_NUMBER = 300  # characters; a longer whole number has no float


def number(text: str, mark: str) -> int | float | None:
    """The number that `text` spells where `mark` is the decimal mark, or None."""
    if len(text) > _LONGEST_NUMBER:
        return None
    if not text.isascii():
        if any(unicodedata.category(character) == "No" for character in text):
            return None  # NFKC would turn 10³ into 103
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if mark == ",":
        if "." in text:
            return None
        text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text := _FORTRAN.sub("e", text)):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return any(number(cell.strip(), mark) is not None for mark in ".,")
    return isinstance(cell, int | float)


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some cell of a column cannot do without. A column with words in it shows none."""
    marks = set()
    for text in texts:
        fits = [mark for mark in ".," if number(text, mark) is not None]
        if len(fits) == 1:
            marks.add(fits[0])
        elif not fits and text.lower() not in GAPS:
            return set()
    return marks


def iso(moment: date | time) -> str:
    """Spreadsheets cannot tell a day from its midnight, so both become the day."""
    return moment.isoformat().removesuffix("T00:00:00")
