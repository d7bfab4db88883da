"""Recognises units, and compares their spellings. Nothing is converted."""

import re
import unicodedata

_PREFIX = "[pnuµμmckMGT]"
_UNIT = re.compile(
    rf"(?:{_PREFIX}?(?:s|m|g|A|V|W|J|T|K|M|N|L|l|Hz|Pa|eV|Wb|bar|mol|rad|Torr)|min|h|%|°?C|deg|rpm|a\.u\.)"
    r"(?:[/^*·⁻²³-].{0,12}|\d)?"
)
_CASED = re.compile(r"(M|pA|^Nm|^[mun]S\b)")  # MW is not mW, nor pA Pa, nor Nm nm, nor mS ms
_WORDS = {
    "s": "secs?|seconds?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "%": "percent|pct",
    "eq": r"equivs?\.?|eq\.",
    "c": "degc|celsius",
    "deg": "degrees?",
}


def is_unit(text: str) -> bool:
    """Says whether a text is a common unit, such as mL/min."""
    return bool(_UNIT.fullmatch(text))


def same_unit(one: str, other: str) -> bool:
    """Says whether two spellings, such as °C and degC or µL and ul, mean one unit."""
    return _plain(one) == _plain(other)


def differ_by_prefix(one: str, other: str) -> bool:
    """Says whether two units, known or not, are a power of ten apart, as Sv and mSv."""
    bases = [{unit, re.sub(rf"^{_PREFIX}(?=.)", "", unit)} for unit in (one, other)]
    return bool(bases[0] & bases[1]) and not same_unit(one, other)


def _plain(unit: str) -> str:
    """Case counts only where it tells two units apart."""
    text = unicodedata.normalize("NFKC", unit.replace("\u00ba", "°")).replace("\u2032\u2032", '"')
    text = re.sub(r"[\s^]|°(?=\s*[CFK])", "", text).replace("\u03bc", "u").replace("\u2212", "-").replace("°", "deg")
    word = next((short for short, long in _WORDS.items() if re.fullmatch(f"{short}|{long}", text.lower())), None)
    return word or "".join(part if place % 2 else part.lower() for place, part in enumerate(_CASED.split(text)))
