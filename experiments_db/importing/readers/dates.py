"""Reads dates in the ways that people write them."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time
from functools import lru_cache

# dateutil finds a date in almost any text, "12" and "A1" included, so it is given only cells of these shapes.
_CLOCK = r"(?:,?[T ]\s*(?P<hour>\d\d?):(?P<minutes>\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)\s*(?P<half>[AP]M)?)?"
_DATE = re.compile(
    r"(?P<day>(?P<year_first>[1-9]\d{3}[-/.]\d\d?[-/.]\d\d?)"
    r"|(?P<first>\d\d?)(?:\.\d\d?\.|[/-](?P<second>\d\d?)[/-])[1-9]\d{3}"
    r"|\d\d?\.?[ -][a-z]{3,9}\.?,?[ -][1-9]\d{3}"
    r"|[a-z]{3,9}\.? \d\d?,? [1-9]\d{3})" + _CLOCK,
    re.IGNORECASE,
)
_REMEMBERED = 100_000  # days. dateutil is slow, and the rows of a log share few


def iso(moment: date | time) -> str:
    """Spreadsheets cannot tell a day from its midnight, so both become the day."""
    return moment.isoformat().removesuffix("T00:00:00")


def date_orders(texts: Iterable[str]) -> set[str]:
    """Finds the orders of day and month that some of these cells cannot do without."""
    shapes = (found for text in texts if (found := _DATE.fullmatch(text)) and found["second"])
    pairs = {(int(found["first"]), int(found["second"])) for found in shapes}
    return {"dmy" if a > b else "mdy" for a, b in pairs if min(a, b) <= 12 < max(a, b) <= 31}


def iso_date(text: str, order: str) -> str | None:
    """Gives the date that `text` spells, or None. `order` matters only to the likes of 01/02/2024."""
    if not (found := _DATE.fullmatch(text)):
        return None
    day_first = order == "dmy" if found["second"] else not found["year_first"]
    if not (day := _day(found["day"], day_first)):
        return None
    if found["first"] and int(found["first"]) != (day.day if day_first else day.month):
        return None  # dateutil swaps a day and a month that do not fit the order asked for
    if not found["hour"]:
        return iso(day)
    try:
        clock = time.fromisoformat(f"{_hour(found['hour'], found['half'] or ''):02}:{found['minutes']}")
    except ValueError:
        return None
    return iso(datetime.combine(day, clock))


@lru_cache(_REMEMBERED)
def _day(text: str, day_first: bool) -> date | None:
    from dateutil import parser

    if (word := re.search("[A-Za-z]+", text)) and not parser.parserinfo().month(word[0]):
        return None
    try:
        return parser.parse(re.sub("[.,/ -]+", " ", text), dayfirst=day_first).date()
    except ValueError:
        return None


@lru_cache(_REMEMBERED)
def _hour(hour: str, half: str) -> int:
    from dateutil import parser

    # Some loggers write 13:05 PM.
    return int(parser.parse(f"{hour}:00 {half}").hour if half and int(hour) <= 12 else hour)
