"""Keeps an adapter's secrets out of the reason of a failure, which is stored. Programs and tracebacks echo them."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

_NAME = r"(?:token|key|secret|passw(?:or)?d|pass|pwd|auth|authorization|credentials?)"
_NAMED = re.compile(rf"{_NAME}$", re.IGNORECASE)
_WITHIN = re.compile(
    rf"(?:{_NAME}\s*[=:]\s*(?:Bearer |Basic )?|Bearer )([^\s&;\"']+)|://[^/:@]*:([^/@]+)@", re.IGNORECASE
)
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w-]{16,}")
SHORTEST = 4  # characters. A shorter value would be found in other words


def redacted(text: str, settings: object) -> str:
    """Hides each value of some arguments or options that is named as a secret, looks like a token, or is a password."""
    for secret in sorted(set(_secrets(settings)), key=len, reverse=True):
        if len(secret) >= SHORTEST:
            text = text.replace(secret, "***")
    return text


def _secrets(settings: object) -> Iterator[str]:
    if isinstance(settings, str):
        yield from (match[1] or match[2] for match in _WITHIN.finditer(settings))
        if _LIKE_A_TOKEN.fullmatch(settings):
            yield settings
    elif isinstance(settings, Mapping | list):
        for name, value in settings.items() if isinstance(settings, Mapping) else pairwise(["", *settings]):
            if isinstance(value, str) and _NAMED.search(str(name)):
                yield value
            yield from _secrets(value)
