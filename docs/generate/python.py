"""The entries of the Python reference, from signatures and docstrings. A name is given as "module:name"."""

import ast
import re

from controlbo import Campaign
from docs.generate import source

WIDTH = 88  # of a signature on one line
RESULTS = "controlbo.results"


def entry(reference: str, *methods: str) -> str:
    """Documents a function, or a class with its attributes and these of its methods."""
    module, name = reference.split(":")
    node = source.definition(module, name)
    if isinstance(node, ast.FunctionDef):
        return _function(node, name)
    members = source.definitions(node)
    parts = [f"### `{name}`", _docstring(node), _attributes(module, node, methods)]
    for method in methods:
        if method == "__init__":
            parts[1:1] = [_signature(members[method], name)]
            parts.append(_docstring(members[method]))
        elif not _is_property(members[method]):
            parts.append(_function(members[method], f"{name}.{method}", level=4))
    return "\n\n".join(parts)


def protocol(reference: str) -> str:
    """Documents a class with all its methods."""
    return entry(reference, *source.definitions(source.definition(*reference.split(":"))))


def campaign(*names: str) -> str:
    """Documents methods of `Campaign`, whichever of its bases defines them."""
    classes = [source.class_definition(cls) for cls in reversed(Campaign.__mro__[:-1])]
    members = {name: node for cls in classes for name, node in source.definitions(cls).items()}
    return "\n\n".join(_function(members[name], f"Campaign.{name}") for name in names)


def _function(node: ast.FunctionDef, name: str, level: int = 3) -> str:
    return f"{'#' * level} `{name}`\n\n{_signature(node, name)}\n\n{_docstring(node)}"


def _docstring(node: source.Definition) -> str:
    return ast.get_docstring(node) or ""


def _is_property(node: ast.FunctionDef) -> bool:
    return "property" in map(ast.unparse, node.decorator_list)


def _signature(node: ast.FunctionDef, name: str) -> str:
    if _is_property(node):
        return f"```pyi\n{name}: {_code(node.returns)}\n```"
    spec = node.args
    defaults = [None] * (len(spec.args) - len(spec.defaults)) + spec.defaults
    arguments = [_argument(*pair) for pair in zip(spec.args, defaults, strict=True) if pair[0].annotation]  # not self
    if spec.vararg or spec.kwonlyargs:
        arguments.append("*" + (_argument(spec.vararg, None) if spec.vararg else ""))
    arguments += map(_argument, spec.kwonlyargs, spec.kw_defaults)
    returns = "" if node.name == "__init__" else f" -> {_code(node.returns)}"
    text = f"{name}({', '.join(arguments)}){returns}"
    if len(text) > WIDTH:
        text = "\n".join([f"{name}(", *(f"    {one}," for one in arguments), f"){returns}"])
    return f"```pyi\n{text}\n```"


def _argument(argument: ast.arg, default: ast.expr | None) -> str:
    return f"{argument.arg}: {_code(argument.annotation)}" + (f" = {_code(default)}" if default else "")


def _code(node: ast.expr) -> str:
    return ast.unparse(node).replace("'", '"')


def _attributes(module: str, node: ast.ClassDef, properties: tuple[str, ...]) -> str:
    """Gives a table of the public attributes. A result has those of its bases too."""
    found = source.attributes(node)
    for base in map(ast.unparse, node.bases if module == RESULTS else ()):
        if base.isidentifier() and base != "TypedDict":
            found |= source.attributes(source.definition(module, base))
    for name, member in source.definitions(node).items():
        if name in properties and _is_property(member):
            found[name] = member.returns, _docstring(member)
    rows = [
        (f"`{name}`", _type(annotation), meaning)
        for name, (annotation, meaning) in found.items()
        if not name.startswith("_") and "ClassVar" not in _code(annotation)
    ]
    if not any(meaning for *_, meaning in rows):
        return source.table(("Field", "Type"), (row[:2] for row in rows)) if rows else ""
    return source.table(("Field", "Type", "Meaning"), rows)


def _type(annotation: ast.expr) -> str:
    """Spells a union with "or", since a bar would end the cell."""
    text = _code(annotation)
    if optional := re.fullmatch(r"NotRequired\[(.*)\]", text):
        text = optional[1]
    return f"`{text.replace(' | ', ' or ')}`" + (", optional" if optional else "")
