"""Writes a first campaign file, from a recorded file where there is one."""

import math
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from controlbo.drafting import guessing
from controlbo.drafting.from_data import Ask, distinct_goals, from_data
from controlbo.drafting.template import Draft
from controlbo.files import write_new
from controlbo.spec import MAX_INPUTS
from experiments_db.importing.readers.dumps import DUMP_PRECISION
from experiments_db.importing.survey import Survey, survey
from experiments_db.vocabulary.errors import InputError, listing
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.tables import as_number


def write_draft(
    path: Path,
    data: Sequence[str],
    goals: Sequence[tuple[str, str]],
    parameters: str | None,
    recorded: Mapping[str, str],
    start: bool = False,
    ask: Ask | None = None,
) -> dict[str, Any]:
    """Writes the campaign file `path`, which must not exist, and reports what was guessed.

    `goals` are pairs of a name and a direction. `ask` settles doubts.
    """
    if path.exists():
        raise InputError(f"{path} already exists, and was left as it is. Give the new campaign another name.")
    for name, goal in goals:
        if not name.strip():
            raise InputError(f"--{goal} needs a name.")
    settings = {key: _setting(key, text) for key, text in recorded.items()}
    if not data and settings:
        raise InputError("--recorded says how to read a file, so it needs --from.")
    if not data and start:
        raise InputError("--start takes the last row of a file, so it needs --from.")
    if not data:
        draft = _blank(distinct_goals(goals), _names(parameters, ()))
    else:
        found = survey(data, settings)
        if "empty" not in settings and (pending := guessing.pending_words(found)):
            found = survey(data, settings | {"empty": pending})
        draft = from_data(found, goals, _names(parameters, list(found.columns)), ask)
        if start:
            _start_at_last_row(draft, found, data[-1])
    if both := [name for name in draft.outcomes if name in draft.parameters]:
        raise InputError(f"{both[0]} cannot be both the objective and a parameter.")
    draft.rename()
    _require_valid(draft)
    write_new(path, draft.text().encode(errors="replace"))
    return {
        "file": str(path),
        "parameters": draft.parameters | draft.waveforms,
        "objective": draft.objective,
        "goal": draft.outcomes[draft.objective]["goal"],
        "goals": {name: table["goal"] for name, table in draft.outcomes.items() if "goal" in table},
        "limits": draft.limits,
        "recorded": draft.recorded,
        "guesses": draft.guesses,
        "next": shlex.join(["controlbo", *(["import", str(path), *data] if data else ["ask", str(path)])]),
    }


def _require_valid(draft: Draft) -> None:
    """A dump may state what no campaign can, and a last row may break a limit."""
    tables = {
        key: getattr(draft, key)
        for key in ("clock", "limits", "parameters", "context", "outcomes", "recorded", "waveforms")
    }
    try:
        Problem.model_validate(tables)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = ": ".join([*map(str, fault["loc"][1:]), fault["msg"].removeprefix("Value error, ")])
        raise InputError(f"No campaign can be drafted from this: {cause.rstrip('.')}. Nothing was written.") from None


def _setting(key: str, text: str) -> Any:
    """A value as TOML would read it. Plain words need no quotes."""
    if key == "header" and not text.startswith("["):
        return [name.strip() for name in text.split(",")]
    if key == "empty" and not text.startswith("["):
        return [text if math.isnan(as_number(text)) else as_number(text)]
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


def _blank(goals: Mapping[str, str], names: Sequence[str]) -> Draft:
    examples: dict[str, dict[str, Any]] = {"power": {"low": 0, "high": 3, "unit": "MW"}, "gas": {"choices": ["H", "D"]}}
    guesses = ["The bounds are placeholders." if names else "The parameters are examples."]
    guesses += [] if goals else ["The objective is an example."]
    parameters = {name: {"low": 0, "high": 1} for name in names} or {
        n: t for n, t in examples.items() if n not in goals
    }
    goals = goals or {"result" if "gain" in names else "gain": "maximize"}
    return Draft(parameters, {name: {"goal": goal} for name, goal in goals.items()}, guesses)


def _start_at_last_row(draft: Draft, found: Survey, data: str) -> None:
    """Gives each parameter its last value as a start. Guessed bounds give way to it, and stated ones never do."""
    if not found.whole:
        raise InputError(f"{data} is too long to be read to its last row for a draft. Give a file of the latest shots.")
    for name, table in draft.parameters.items():
        value = found.columns[name][-1:].tolist()[0]
        if value is None or value != value:
            raise InputError(f"{data}: its last row has no {name}, so it is no working point.")
        if name in draft.stated:
            value = _within_stated_bounds(name, table, value, data)
        elif "choices" not in table:
            if not guessing.plausible(np.array([value])).size:
                raise InputError(f"{data}: its last row has {name} = {value}, which is no working point.")
            if not table["low"] <= value <= table["high"]:
                table |= {"low": min(table["low"], value), "high": max(table["high"], value)}
                table.pop("step", None)
            if value <= 0:
                table.pop("log", None)
        table["start"] = value
    draft.guesses.append("The start is the file's last shot. Check that the machine is still there.")


def _within_stated_bounds(name: str, table: Mapping[str, Any], value: Any, data: str) -> Any:
    """A dump may have rounded a value that was at a bound."""
    number = as_number(value)
    if "choices" in table:
        if Variable(choices=table["choices"]).choice(value) is not None:
            return value
    elif table["low"] - DUMP_PRECISION <= number <= table["high"] + DUMP_PRECISION:
        return min(max(value, table["low"]), table["high"])
    allowed = listing(table["choices"]) if "choices" in table else f"{table['low']:g} to {table['high']:g}"
    raise InputError(
        f"{data}: its last row has {name} = {value}, and its VOCS allows only {allowed}. "
        "Leave out --start, and give each parameter a start in the draft."
    )
