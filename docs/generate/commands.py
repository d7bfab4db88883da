"""The commands' arguments and flags, from the Typer application."""

import importlib
import pkgutil
from enum import Enum
from functools import cache
from typing import Any, get_args, get_type_hints

import typer

from controlbo import cli
from controlbo.cli.app import app
from docs.generate import source


@cache
def by_name() -> dict[str, Any]:
    for module in pkgutil.iter_modules(cli.__path__, f"{cli.__name__}."):  # each adds its commands
        importlib.import_module(module.name)
    return typer.main.get_command(app).commands


def usage(name: str) -> str:
    needed = [one for one in by_name()[name].params if one.required or one.param_type_name == "argument"]
    return " ".join(["controlbo", name, *(_spelling(name, one) for one in needed), "[OPTIONS]"])


def table(name: str) -> str:
    """Leaves out `--json`, which every command has."""
    parameters = [one for one in by_name()[name].params if "--json" not in one.opts]
    rows = [(f"`{_spelling(name, one)}`", _default(one), one.help or "") for one in parameters]
    return source.table(("Argument", "Default", "Meaning"), rows)


def _spelling(command: str, parameter: Any) -> str:
    value = (parameter.metavar or parameter.name.upper()).replace("|", "/")  # a bar would end the cell of a table
    if parameter.param_type_name == "argument":
        return value
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    hint = get_type_hints(by_name()[command].callback)[parameter.name]
    for kind in get_args(hint) or [hint]:
        if kind in (int, float):
            value = parameter.metavar or "N"
        elif isinstance(kind, type(Enum)):
            value = "/".join(kind)
    return f"{flags} {value}"


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    return "" if parameter.default is False or parameter.default in (None, "") else f"`{parameter.default}`"
