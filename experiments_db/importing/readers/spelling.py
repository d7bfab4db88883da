"""Recognises dates in the ways that people write them."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time

_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {name[:size]: n for n, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_CLOCK = r"(?:,?[T ]\s*(?P<clock>\d{1,2}:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)\s*(?P<half>[AP]M)?)?"
_DATES = [
    re.compile(day + _CLOCK, re.IGNORECASE)
    for day in (
        r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
        r"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4})",
        r"(?P<d>\d\d?)\.?[ -](?P<m>[a-z]{3,9})\.?,?[ -](?P<y>\d{4})",
        r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})",
    )
]
_EITHER_ORDER = re.compile(r"(?P<a>\d\d?)[/-](?P<b>\d\d?)[/-](?P<y>\d{4})" + _CLOCK, re.IGNORECASE)


def iso(moment: date | time) -> str:
    """Spreadsheets cannot tell a day from its midnight, so both become the day."""
    return moment.isoformat().removesuffix("T00:00:00")


def date_orders(texts: Iterable[str]) -> set[str]:
    """The orders of day and month that some of these cells cannot do without."""
    pairs = [(int(found["a"]), int(found["b"])) for text in texts if (found := _EITHER_ORDER.fullmatch(text))]
    return {"dmy" if a > b else "mdy" for a, b in pairs if min(a, b) <= 12 < max(a, b) <= 31}


def iso_date(text: str, order: str) -> str | None:
    """The date that `text` spells, or None. `order` matters only to the likes of 01/02/2024."""
    if found := _EITHER_ORDER.fullmatch(text):
        day, month = found.group("a", "b") if order == "dmy" else found.group("b", "a")
    elif found := next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None):
        day, month = found.group("d", "m")
    else:
        return None
    hour, _, rest = (found["clock"] or "0:00").partition(":")
    hours = int(hour) % 12 + 12 * (found["half"].upper() == "PM") if found["half"] else int(hour)
    try:
        when = date(int(found["y"]), _MONTH_OF.get(month.lower()) or int(month), int(day))
        return iso(datetime.combine(when, time.fromisoformat(f"{hours:02}:{rest}")))
    except ValueError:
        return None
