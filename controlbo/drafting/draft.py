"""Writes a first campaign file, from a recorded file where there is one."""

import shlex
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from controlbo.drafting import guessing
from controlbo.drafting.toml_text import entry
from controlbo.settings import MAX_INPUTS
from experiments_db.importing.survey import Survey, survey
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.headers import match_headers
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED

_OTHERS_SHOWN = 60

_TEMPLATE = """\
{preface}

# database = "sqlite:///shots.db"   # by default a SQLite file beside this one
# limits = ["a + 0.5 * b <= 3"]     # linear rules on the parameters

# What the optimiser sets. It proposes anything inside these bounds, so make them safe for the machine.
# A range also takes step, log = true, max_change, unit, and start for the working point.
[parameters]
{parameters}

# What is known before a shot, but set by someone else.
[context]
# ambient = {{ low = 15, high = 30 }}

# What a shot gives. A constraint is written as: heat = {{ at_most = 9.0 }}
# With critical = true and a start, the search keeps to where it very likely holds.
[outcomes]
{outcome}

# How recorded files map onto the names above.
[recorded]
{recorded}

[method]
kind = "gp"
# aim = "every_shot"   # each shot should be good; by default only the best one counts

[adapter]
kind = "manual"   # you fire the shots: `controlbo ask`, then `controlbo tell`
"""


@dataclass
class _Draft:
    parameters: dict[str, dict[str, Any]]
    objective: str
    outcome: dict[str, Any]
    guesses: list[str]
    recorded: dict[str, Any] = field(default_factory=dict)
    others: dict[str, dict[str, Any]] = field(default_factory=dict)  # columns that could be parameters too

    def text(self) -> str:
        about = "A controlbo campaign. Check what was guessed:" if self.guesses else "A controlbo campaign."
        preface = [
            about,
            *(part for guess in self.guesses for part in textwrap.wrap(f"- {guess}", 116, subsequent_indent="  ")),
        ]
        parameters = [entry(name, table) for name, table in self.parameters.items()]
        if self.others:
            parameters += ["# Other columns of the file:", *(_comment(entry(*other)) for other in self.others.items())]
        recorded = [entry(key, value) for key, value in self.recorded.items()]
        recorded.append(_comment(entry("missing", {self.objective: 0.0})) + "   # what an empty cell means, if a value")
        return _TEMPLATE.format(
            preface="\n".join(map(_comment, preface)),
            parameters="\n".join(parameters),
            outcome=entry(self.objective, self.outcome),
            recorded="\n".join(recorded),
        )


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def write_draft(
    path: Path,
    data: str | None,
    objective: str | None,
    goal: str,
    parameters: str | None,
    recorded: Mapping[str, str],
    start: bool = False,
) -> dict[str, Any]:
    """Writes the campaign file `path`, which must not exist, and reports what was guessed."""
    exists = InputError(f"{path} already exists, and was left as it is. Give the new campaign another name.")
    if path.exists():
        raise exists
    if objective is not None and not objective.strip():
        raise InputError(f"--{goal} needs a name.")
    settings = {key: _setting(key, text) for key, text in recorded.items()}
    if data is None and settings:
        raise InputError("--recorded says how to read a file, so it needs --from.")
    if data is None and start:
        raise InputError("--start takes the last row of a file, so it needs --from.")
    if data is None:
        draft = _blank(objective, goal, _names(parameters, ()))
    else:
        found = survey(data, settings)
        draft = _from_data(found, objective, goal, _names(parameters, list(found.columns)))
        if start:
            _start_at_last_row(draft, found, data)
    if draft.objective in draft.parameters:
        raise InputError(f"{draft.objective} cannot be both the objective and a parameter.")
    _rename_reserved(draft)
    content = draft.text().encode(errors="replace")
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise exists if isinstance(error, FileExistsError) else InputError(f"{path}: {error.strerror}.") from None
    return {
        "file": str(path),
        "parameters": draft.parameters,
        "objective": draft.objective,
        "goal": draft.outcome["goal"],
        "recorded": draft.recorded,
        "guesses": draft.guesses,
        "next": shlex.join(["controlbo", *(["import", str(path), data] if data else ["ask", str(path)])]),
    }


def _setting(key: str, text: str) -> Any:
    """A value as TOML would read it. Plain words need no quotes."""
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


def _blank(objective: str | None, goal: str, names: Sequence[str]) -> _Draft:
    examples: dict[str, dict[str, Any]] = {"power": {"low": 0, "high": 3, "unit": "MW"}, "gas": {"choices": ["H", "D"]}}
    guesses = ["The bounds are placeholders." if names else "The parameters are examples."]
    guesses += [] if objective else ["The objective is an example."]
    parameters = {name: {"low": 0, "high": 1} for name in names} or {
        n: t for n, t in examples.items() if n != objective
    }
    return _Draft(parameters, objective or ("result" if "gain" in names else "gain"), {"goal": goal}, guesses)


def _header(name: str, found: Survey) -> str:
    if (header := match_headers([name], list(found.columns)).get(name)) is None:
        raise InputError(f"The file has no column {name!r} to optimise with. {nearest(name, found.columns)}")
    return header


def _from_data(found: Survey, objective: str | None, goal: str, names: Sequence[str]) -> _Draft:
    headers, guesses = [_header(name, found) for name in names], []
    if objective is not None:
        objective = _header(objective, found)
        if any(isinstance(cell, str) for cell in found.columns[objective]):
            raise InputError(f"{objective} holds text, and an objective needs numbers.")
    elif guess := guessing.guess_objective(found, headers):
        objective, goal = guess
        guesses.append(f"The objective is a guess: {objective}. Choose with --maximize NAME or --minimize NAME.")
    else:
        raise InputError(f"No column of numbers is left for an objective. The columns are {listing(found.columns)}.")
    if not headers:
        headers = guessing.guess_parameters(found, objective)
        guesses.append(f"The parameters are a guess: {listing(headers)}. Choose with --parameters A,B.")
    if not headers:
        raise InputError(f"No column besides {objective} looks like a setting. Name some with --parameters.")
    tables = {header: table for header, column in found.columns.items() if (table := guessing.declaration(column))}
    if unusable := [header for header in headers if header not in tables]:
        raise InputError(
            f"{listing(unusable)} cannot be drafted: a parameter needs a column of numbers, "
            f"or of at most {guessing.MOST_CHOICES} different words."
        )
    guesses.append("Bounds and choices are what the recorded shots span, less outliers. They are not safe limits.")
    for header in headers:
        words = [str(choice) for choice in tables[header].get("choices", ())]
        if twins := [word for word in words if sum(word.casefold() == other.casefold() for other in words) > 1]:
            guesses.append(
                f"In {header}, {listing(twins)} differ only in case. If they are one, correct the data first."
            )
    guesses += [f"The file was read with {entry(key, value)}." for key, value in found.recorded.items()]
    others = [header for header in tables if header not in (*headers, objective)][:_OTHERS_SHOWN]
    draft = _Draft({h: tables[h] for h in headers}, objective, {"goal": goal}, guesses, dict(found.recorded))
    draft.others = {header: tables[header] for header in others}
    if found.signals:
        guesses.append(f"The file holds traces: {listing(found.signals, 6)}. A parameter is its signal's early mean.")
    if objective in found.varying:
        draft.objective = "time_to_event"
        draft.outcome |= {"unit": "s", "event": guessing.guess_event(objective, found.varying[objective])}
        guesses.append(
            f"{objective} changes within a shot, so the objective is the time to an event in it. The threshold is a "
            "guess. For any other figure of merit, import a table with a value per shot, and name its column."
        )
    return draft


def _start_at_last_row(draft: _Draft, found: Survey, data: str) -> None:
    """The declarations give way where the last row does not fit them, since they are only guesses."""
    if not found.whole:
        raise InputError(f"{data} is too long to be read to its last row for a draft. Give a file of the latest shots.")
    for name, table in draft.parameters.items():
        value = found.columns[name][-1:].tolist()[0]
        if len(found.columns[name]) < found.shots or value is None or value != value:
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


def _rename_reserved(draft: _Draft) -> None:
    def usable(header: str) -> str:
        if header not in RESERVED and not header.endswith((MEASURED, AT_LEAST)):
            return header
        draft.recorded["columns"] = draft.recorded.get("columns", {}) | {f"{header}_value": header}
        return f"{header}_value"

    draft.parameters = {usable(name): table for name, table in draft.parameters.items()}
    draft.objective = usable(draft.objective)
