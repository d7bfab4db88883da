"""Reads YAML into plain values, from the parser's events. No tag is acted on, and no alias is expanded."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments_db.importing.readers import limits
from experiments_db.vocabulary.errors import InputError

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {".nan": None, ".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf}  # type: ignore[dict-item]
# As in JSON and YAML 1.2. The older rules read 010 as 8, `no` as false and 1e-5 as text.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,18})(?P<real>(\.\d*)?([eE][+-]?\d+)?)")
_PLAIN_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|set|timestamp|binary|python/tuple)")
_FENCE = re.compile(r"^```.*|\x1a", re.MULTILINE)


def read_yaml(path: Path, encoding: str) -> Any:
    import yaml

    limits.within(path.stat().st_size, limits.YAML_BYTES, "bytes in YAML")
    text = _FENCE.sub("", path.read_text(encoding)).replace("\ufeff", "")
    try:
        builder = _Builder(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        documents = [document for document in builder.documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line} is not valid YAML: {error.problem}.") from None
    if len(documents) != 1:
        raise InputError(f"it holds {len(documents)} YAML documents. Save each run as a file of its own.")
    return documents[0]


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with its count of values
        self._values = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if type(event).__name__ == "DocumentStartEvent":
                yield self._node(next(self._events), 0)

    def _node(self, event: Any, depth: int) -> Any:
        kind, before, line = type(event).__name__, self._values, event.start_mark.line + 1
        limits.within(depth, limits.YAML_DEPTH, "levels of nesting")
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise InputError(f"line {line}: the alias *{event.anchor:.40} has no finished anchor before it.")
            value, size = self._anchors[event.anchor]
            self._values += size
            limits.within(self._values, limits.YAML_VALUES, "values in YAML, with each alias counted in full")
            return value
        if event.tag and not _PLAIN_TAG.fullmatch(event.tag):
            raise InputError(f"line {line} has the tag {event.tag!r:.80}, and only plain data are read.")
        self._values += 1
        if kind == "ScalarEvent":
            quoted = event.tag.endswith("str") if event.tag else bool(event.style)
            value = event.value if quoted else _scalar(event.value)
        elif kind == "SequenceStartEvent":
            value = [self._node(item, depth + 1) for item in self._until("SequenceEndEvent")]
        else:
            value = self._mapping(depth + 1)
            value = list(value) if (event.tag or "").endswith(":set") else value
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, depth: int) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        for event in self._until("MappingEndEvent"):
            key, value = self._node(event, depth), self._node(next(self._events), depth)
            if isinstance(key, list | dict):
                raise InputError(f"line {event.start_mark.line + 1}: a key must be a word or a number.")
            if own.setdefault(key, value) is not value and own[key] != value:
                raise InputError(f"line {event.start_mark.line + 1}: the key {key!r:.60} has two values.")
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            own = other | own
        return own

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := next(self._events)).__name__ != end:
            yield event


def _scalar(text: str) -> Any:
    if number := _NUMBER.fullmatch(text):
        return float(text) if number["real"] else int(text)
    return _WORDS.get(text.lower(), text)
