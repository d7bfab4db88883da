"""Writes a first campaign file, from a recorded file where there is one."""

import shlex
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from controlbo.drafting import guessing
from controlbo.drafting.from_data import Ask, from_data
from controlbo.drafting.template import Draft
from controlbo.files import write_new
from controlbo.settings import MAX_INPUTS
from experiments_db.importing.survey import Survey, survey
from experiments_db.vocabulary.errors import InputError


def write_draft(
    path: Path,
    data: Sequence[str],
    objective: str | None,
    goal: str,
    parameters: str | None,
    recorded: Mapping[str, str],
    start: bool = False,
    ask: Ask | None = None,
) -> dict[str, Any]:
    """Writes the campaign file `path`, which must not exist, and reports what was guessed. `ask` settles doubts."""
    if path.exists():
        raise InputError(f"{path} already exists, and was left as it is. Give the new campaign another name.")
    if objective is not None and not objective.strip():
        raise InputError(f"--{goal} needs a name.")
    settings = {key: _setting(key, text) for key, text in recorded.items()}
    if not data and settings:
        raise InputError("--recorded says how to read a file, so it needs --from.")
    if not data and start:
        raise InputError("--start takes the last row of a file, so it needs --from.")
    if not data:
        draft = _blank(objective, goal, _names(parameters, ()))
    else:
        found = survey(data, settings)
        draft = from_data(found, objective, goal, _names(parameters, list(found.columns)), ask)
        if start:
            _start_at_last_row(draft, found, data[-1])
    if draft.objective in draft.parameters:
        raise InputError(f"{draft.objective} cannot be both the objective and a parameter.")
    draft.rename()
    write_new(path, draft.text().encode(errors="replace"))
    return {
        "file": str(path),
        "parameters": draft.parameters,
        "objective": draft.objective,
        "goal": draft.outcomes[draft.objective]["goal"],
        "limits": draft.limits,
        "recorded": draft.recorded,
        "guesses": draft.guesses,
        "next": shlex.join(["controlbo", *(["import", str(path), *data] if data else ["ask", str(path)])]),
    }


def _setting(key: str, text: str) -> Any:
    """A value as TOML would read it. Plain words need no quotes."""
    if key == "header" and not text.startswith("["):
        return [name.strip() for name in text.split(",")]
    if key in ("header_line", "early_window", "start") or text.startswith(("[", "{", '"')):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {text}")["value"]
    return text


def _names(text: str | None, headers: Sequence[str]) -> list[str]:
    """Names between commas. A header may have commas of its own."""
    pieces, names = [] if text is None else text.split(","), []
    while pieces:
        end = next((n for n in range(len(pieces), 0, -1) if ",".join(pieces[:n]).strip() in headers), 1)
        names.append(",".join(pieces[:end]).strip())
        pieces = pieces[end:]
    if not all(names) or len(names) > MAX_INPUTS:
        raise InputError(f"--parameters needs 1 to {MAX_INPUTS} names with commas between them.")
    return names


def _blank(objective: str | None, goal: str, names: Sequence[str]) -> Draft:
    examples: dict[str, dict[str, Any]] = {"power": {"low": 0, "high": 3, "unit": "MW"}, "gas": {"choices": ["H", "D"]}}
    guesses = ["The bounds are placeholders." if names else "The parameters are examples."]
    guesses += [] if objective else ["The objective is an example."]
    parameters = {name: {"low": 0, "high": 1} for name in names} or {
        n: t for n, t in examples.items() if n != objective
    }
    return Draft(parameters, {objective or ("result" if "gain" in names else "gain"): {"goal": goal}}, guesses)


def _start_at_last_row(draft: Draft, found: Survey, data: str) -> None:
    """The declarations give way where the last row does not fit them, since they are only guesses."""
    if not found.whole:
        raise InputError(f"{data} is too long to be read to its last row for a draft. Give a file of the latest shots.")
    for name, table in draft.parameters.items():
        value = found.columns[name][-1:].tolist()[0]
        if value is None or value != value:
            raise InputError(f"{data}: its last row has no {name}, so it is no working point.")
        if "choices" not in table:
            if not guessing.plausible(np.array([value])).size:
                raise InputError(f"{data}: its last row has {name} = {value}, which is no working point.")
            if not table["low"] <= value <= table["high"]:
                table |= {"low": min(table["low"], value), "high": max(table["high"], value)}
                table.pop("step", None)
            if value <= 0:
                table.pop("log", None)
        table["start"] = value
    draft.guesses.append("The start is the file's last shot. Check that the machine is still there.")
