"""The tables of the campaign file's keys, from its pydantic models."""

import ast
import json
from collections.abc import Collection, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from adapters.settings import AdapterSettings
from controlbo import spec
from docs.generate import source
from experiments_db.vocabulary.inputs import Context, Parameter, Variable
from experiments_db.vocabulary.knots import Knots
from experiments_db.vocabulary.outcomes import Event, Outcome, Window
from experiments_db.vocabulary.problem import Recorded
from experiments_db.vocabulary.tables import Settings

Model = type[Settings]

# The models that have a section of their own, by its anchor. The keys of any other are listed with their parent's.
SECTIONS: dict[str, Model] = {
    "top-level": spec.Config,
    "inputs": Variable,
    "parameters": Parameter,
    "context": Context,
    "outcomes": Outcome,
    "events": Event,
    "windows": Window,
    "knots": Knots,
    "recorded": Recorded,
    "method": spec.MethodSettings,
    "methodunknowns": spec.UnknownConstant,
    "methoddynamics": spec.Dynamics,
    "methodlive": spec.Live,
    "methodpolicy": spec.PolicySettings,
}
ADAPTERS: dict[str, Model] = {one.model_fields["kind"].default: one for one in get_args(get_args(AdapterSettings)[0])}

_ANCHORS = {model: anchor for anchor, model in SECTIONS.items()} | dict.fromkeys(ADAPTERS.values(), "adapter")
_TYPES = {float: "number", int: "integer", str: "text", bool: "boolean", Any: "any"}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_HUGE = 2**63  # a bound that only the database sets


def _classes(model: Model) -> list[ast.ClassDef]:
    return [source.class_definition(cls) for cls in model.__mro__ if issubclass(cls, Settings) and cls is not Settings]


def about(model: Model) -> str:
    """Gives the docstring of a model, or else that of its first base."""
    return next(filter(None, map(ast.get_docstring, _classes(model)[:2])), "")


def meanings(model: Model) -> dict[str, str]:
    """Gives the description of each key. An adapter's `kind` is its heading, and needs none."""
    found = {key: text for cls in reversed(_classes(model)) for key, (_, text) in source.attributes(cls).items()}
    return {key: found[key] for key in model.model_fields if not (key == "kind" and model in ADAPTERS.values())}


def models_in(annotation: Any) -> list[Model]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Settings):
        return [annotation]
    return [model for part in get_args(annotation) for model in models_in(part)]


def table(model: Model, without: Collection[str] = (), defaults: Mapping[str, str] | None = None) -> str:
    """`defaults` words those that are filled in before the model sees the file."""
    rows = [
        (f"`{key}`", _type(field.annotation) + _bounds(field), (defaults or {}).get(key, _default(field)), meaning)
        for key, field, meaning in _keys(model)
        if key not in without
    ]
    return source.table(("Key", "Type", "Default", "Meaning"), rows) if rows else ""


def _keys(model: Model, prefix: str = "") -> Iterator[tuple[str, FieldInfo, str]]:
    for key, meaning in meanings(model).items():
        field = model.model_fields[key]
        yield prefix + key, field, meaning
        for inner in models_in(field.annotation):
            if inner not in _ANCHORS:
                by_name = _type(field.annotation).endswith("by name")
                yield from _keys(inner, f"{prefix}{key}.{'NAME.' * by_name}")


def _type(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(parts[0])
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(_type(part) for part in parts if part is not NoneType))
    if origin is Literal:
        return ", ".join(f"`{json.dumps(part)}`" for part in parts)
    if origin is list:
        return "list" if parts[0] is Any else f"list of {_type(parts[0])}"
    if origin is dict:
        return "table" if parts[1] is Any else f"{_type(parts[1])} by name"
    if annotation in _ANCHORS:
        return f"[table](#{_ANCHORS[annotation]})"
    return "table" if models_in(annotation) else _TYPES[annotation]


def _bounds(field: FieldInfo) -> str:
    limits = [(sign, getattr(rule, name, None)) for name, sign in _BOUNDS.items() for rule in field.metadata]
    return ",".join(f" {sign}&nbsp;{limit:,.10g}" for sign, limit in limits if limit is not None and limit < _HUGE)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, Settings) or field.default in (None, "", [], {}):
        return ""
    return f"`{json.dumps(field.default)}`"
