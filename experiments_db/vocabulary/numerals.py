"""Recognises numbers in the ways that people write them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.ASCII | re.IGNORECASE)
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '\u2019])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_FORTRAN = re.compile(r"(?<=\d)[dD](?=[+-]\d+$)")
_LONGEST_NUMBER = 300  # characters; a longer whole number has no float
_BOUND = re.compile(r"(?:(?P<lower>>=?|[\u2265\u2a7e\u2267])|(?P<upper><=?|[\u2264\u2a7d\u2266]))?\s*")
_DIGITS = re.compile(r"[+\u2212-]?[.,]?\d(?:[\d.,'\u2019]|\s(?=\d{3}))*(?:[eE][+\u2212-]?\d+|[dD][+-]\d+)?")


class Parts(NamedTuple):
    """The pieces of a text such as "> 4,5 mg"."""

    bound: str  # ">", "<" or ""
    digits: str
    unit: str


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


def split_number(text: str, unit: str = "") -> Parts | None:
    """Splits a text that starts with a number, or a bound and a number. The expected `unit` may start with a digit."""
    start = _BOUND.match(text)
    assert start
    bound = ">" if start["lower"] else "<" if start["upper"] else ""
    rest = text[start.end() :]
    leading = _DIGITS.match(rest)
    for digits in (rest, rest.removesuffix(f" {unit}"), leading[0] if leading else ""):
        if is_number(digits):
            return Parts(bound, digits.strip(), rest[len(digits) :].strip().replace("\uff05", "%"))
    return None


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Gives the marks that some of these texts cannot do without. If any is a word, they show none."""
    marks = set()
    for text in texts:
        fits = [mark for mark in ".," if number(text, mark) is not None]
        if not fits:
            return set()
        if len(fits) == 1:
            marks.add(fits[0])
    return marks
