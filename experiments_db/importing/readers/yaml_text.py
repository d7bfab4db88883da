"""Reads YAML into plain values with PyYAML's safe loader, once its size is known to be within the limits."""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml
from yaml.constructor import SafeConstructor

from experiments_db.importing.readers import limits
from experiments_db.vocabulary.errors import InputError

_TAG = "tag:yaml.org,2002:"
# As in JSON and YAML 1.2. PyYAML's own rules read 010 as 8, `no` as false and 1e-5 as text.
_SCALARS = {
    "null": r"|~|null|\.nan",
    "bool": r"true|false",
    "int": r"[+-]?(0|[1-9]\d{0,18})",
    "float": r"[+-]?((0|[1-9]\d{0,18})(\.\d*)?(e[+-]?\d+)?|\.inf)",
    "merge": r"<<",
}
_FENCE = re.compile(r"^```.*|\x1a", re.MULTILINE)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Makes only what JSON could hold."""

    yaml_implicit_resolvers = {
        None: [(_TAG + kind, re.compile(rf"(?:{pattern})\Z", re.IGNORECASE)) for kind, pattern in _SCALARS.items()]
    }

    def _mapping(self, node: yaml.MappingNode) -> dict[Any, Any]:
        """PyYAML would keep the last value of a repeated key."""
        seen: dict[Any, Any] = {}
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                first = seen.setdefault(self.construct_object(key), value)
                if first is not value and self.construct_object(first, True) != self.construct_object(value, True):
                    raise InputError(f"line {key.start_mark.line + 1}: the key {key.value!r:.60} has two values.")
        return self.construct_mapping(node, deep=True)

    def _refuse(self, node: yaml.Node) -> NoReturn:
        raise InputError(f"line {node.start_mark.line + 1} has the tag {node.tag!r:.80}, and only plain data are read.")

    yaml_constructors = {
        None: _refuse,
        _TAG + "null": SafeConstructor.construct_yaml_null,
        _TAG + "bool": SafeConstructor.construct_yaml_bool,
        _TAG + "int": lambda _, node: int(node.value),
        _TAG + "float": SafeConstructor.construct_yaml_float,
        _TAG + "str": SafeConstructor.construct_scalar,
        _TAG + "timestamp": SafeConstructor.construct_scalar,
        _TAG + "binary": SafeConstructor.construct_scalar,
        _TAG + "seq": SafeConstructor.construct_sequence,
        _TAG + "python/tuple": SafeConstructor.construct_sequence,
        _TAG + "map": _mapping,
        _TAG + "set": lambda loader, node: list(loader.construct_mapping(node)),
    }


def read_yaml(path: Path, encoding: str) -> Any:
    limits.within(path.stat().st_size, limits.YAML_BYTES, "bytes in YAML")
    text = _FENCE.sub("", path.read_text(encoding)).replace("\ufeff", "")
    try:
        _check_size(text)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line} is not valid YAML: {error.problem}.") from None
    if len(documents) != 1:
        raise InputError(f"it holds {len(documents)} YAML documents. Save each run as a file of its own.")
    return documents[0]


def _check_size(text: str) -> None:
    """Counts nesting, values and characters, with each alias in full. The loader has no limits, and recurses in C."""
    values = 0
    characters = 0
    opened: list[tuple[str | None, int, int]] = []  # each collection's anchor, and both counts at its start
    anchors: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            values += 1
            characters += len(event.value)
            anchors[event.anchor] = 1, len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            values += 1
            limits.within(len(opened), limits.YAML_DEPTH, "levels of nesting")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = opened.pop()
            anchors[anchor] = values - values_before, characters - characters_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                line = event.start_mark.line + 1 if event.start_mark else 1
                raise InputError(f"line {line}: the alias *{event.anchor:.40} has no finished anchor before it.")
            values += anchors[event.anchor][0]
            characters += anchors[event.anchor][1]
        limits.within(values, limits.YAML_VALUES, "values in YAML, with each alias counted in full")
        limits.within(characters, limits.YAML_BYTES, "bytes in YAML, with each alias counted in full")
