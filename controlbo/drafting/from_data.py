"""Drafts a campaign from what recorded files hold."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from controlbo.drafting import guessing
from controlbo.drafting.knobs import Verdict, find_knobs, mixtures
from controlbo.drafting.moving_in import trial_layout
from controlbo.drafting.template import Draft
from controlbo.drafting.toml_text import entry
from controlbo.drafting.vocs import vocs_tables
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.headers import fold, match_headers, split_unit

Ask = Callable[[str, bool], bool]  # a question, and the answer that is expected

OTHERS_SHOWN = 60
MOST_QUESTIONS = 12


def from_data(found: Survey, objective: str | None, goal: str, names: Sequence[str], ask: Ask | None) -> Draft:
    """What the user has named keeps the spelling that they gave it."""
    layout = trial_layout(found, objective)
    short = {header: split_unit(header)[0] for header in found.columns} | (layout.names if layout else {})
    headers, guesses = [_header(name, found, short) for name in names], list[str]()
    typed = [header for name in (*names, objective) if name for header in match_headers([name], list(short)).values()]
    if objective is not None:
        objective = _header(objective, found, short)
        if any(isinstance(cell, str) for cell in found.columns[objective]):
            raise InputError(f"{objective} holds text, and an objective needs numbers.")
    if found.vocs:
        return _from_vocs(found, objective, goal, headers)
    outcomes: dict[str, dict[str, Any]] = {header: {} for header in (layout.results if layout else ())}
    if objective is None:
        if layout and layout.results:  # both tools minimise unless they are told otherwise
            objective = layout.results[0]
            goal = guessing.goal_by_name(objective) or "minimize"
        elif guess := guessing.guess_objective(found, headers):
            objective, goal = guess
        else:
            raise InputError(
                f"No column of numbers is left for an objective. The columns are {listing(found.columns)}."
            )
        if ask:
            goal = "maximize" if ask(f"Is a higher {objective} better?", goal == "maximize") else "minimize"
        guesses.append(f"The objective is a guess: {goal} {objective}. Choose with --maximize NAME or --minimize NAME.")
    if not headers:
        verdicts = layout.knobs if layout else find_knobs(found, objective)
        verdicts = _settled({h: v for h, v in verdicts.items() if h != objective}, ask)
        headers = [header for header, verdict in verdicts.items() if verdict.knob]
        guesses += _on_knobs(verdicts)
    if not headers:
        raise InputError(f"No column besides {objective} looks like a setting. Name some with --parameters.")
    tables = {header: table for header, column in found.columns.items() if (table := guessing.declaration(column))}
    if unusable := [header for header in headers if header not in tables]:
        raise InputError(
            f"{listing(unusable)} cannot be drafted: a parameter needs a column of numbers, "
            f"or of at most {guessing.MOST_CHOICES} different words."
        )
    outcomes = {objective: {"goal": goal}} | {h: {} for h in outcomes if h not in (*headers, objective)}
    draft = Draft({header: tables[header] for header in headers}, outcomes, guesses, dict(found.recorded))
    draft.others = dict([item for item in tables.items() if item[0] not in (*headers, *outcomes)][:OTHERS_SHOWN])
    guesses.append("Bounds and choices are what the recorded shots span, less outliers. They are not safe limits.")
    if layout:
        _as_the_tool_drew(draft, found)
        if layout.all_goals:
            for header in list(outcomes)[1:]:
                more = guessing.goal_by_name(header) == "maximize"
                more = ask(f"Is a higher {header} better?", more) if ask else more
                outcomes[header]["goal"] = "maximize" if more else "minimize"
                guesses.append(f"{header} is a goal too, and its direction a guess: {outcomes[header]['goal']}.")
        elif len(outcomes) > 1:
            guesses.append(
                f"{layout.tool} also recorded {listing(list(outcomes)[1:])}. Give each its goal or its bound."
            )
    _add_mixtures(draft, found)
    _add_remarks(draft, found)
    draft.short = {header: name for header, name in short.items() if header not in typed}
    draft.units = {header: unit for header in short if (unit := split_unit(header)[1] or found.units.get(header))}
    return draft


def _header(name: str, found: Survey, short: dict[str, str]) -> str:
    if header := match_headers([name], list(found.columns)).get(name):
        return header
    bare = match_headers([name], list(short.values())).get(name)
    if len(fitting := [header for header in short if short[header] == bare]) != 1:
        raise InputError(f"The file has no column {name!r} to optimise with. {nearest(name, found.columns)}")
    return fitting[0]


def _settled(verdicts: dict[str, Verdict], ask: Ask | None) -> dict[str, Verdict]:
    doubts = [header for header, verdict in verdicts.items() if not verdict.sure][:MOST_QUESTIONS]
    answers = {h: ask(f"Do you set {h}? ({verdicts[h].why})", verdicts[h].knob) for h in doubts} if ask else {}
    return verdicts | {header: Verdict(answer, "you said so") for header, answer in answers.items()}


def _on_knobs(verdicts: dict[str, Verdict]) -> list[str]:
    groups: dict[Verdict, list[str]] = {}
    for header, verdict in verdicts.items():
        groups.setdefault(verdict, []).append(header)
    knobs = [header for header, verdict in verdicts.items() if verdict.knob]
    lines = [f"The parameters are a guess: {listing(knobs, 20)}. Choose with --parameters A,B."]
    for verdict, headers in groups.items():
        if not verdict.sure:
            fate = "Taken as a parameter" if verdict.knob else "Left out"
            lines.append(f"The data cannot tell whether you set {listing(headers, 6)}. {fate}: {verdict.why}.")
    if left := [
        f"{listing(h, 4)} ({verdict.why})" for verdict, h in groups.items() if verdict.sure and not verdict.knob
    ]:
        lines.append(f"Left out: {'; '.join(left[:6])}.")
    return lines


def _as_the_tool_drew(draft: Draft, found: Survey) -> None:
    """A tool's draws have no outliers, and are whole numbers only where it was told to keep them so."""
    for header in draft.parameters:
        if (column := found.columns[header]).dtype != object and len(values := np.unique(column[~pd.isna(column)])) > 1:
            table = guessing.span(values)
            if (values == np.round(values)).all():
                table = {
                    "low": int(values[0]),
                    "high": int(values[-1]),
                    "step": int(np.gcd.reduce(np.diff(values).astype(int))),
                }
            draft.parameters[header] = table


def _add_mixtures(draft: Draft, found: Survey) -> None:
    for mixture in mixtures({header: found.columns[header] for header in draft.parameters}):
        steps = {draft.parameters[part].get("step") for part in mixture.parts}
        for part in mixture.parts:  # a rare share is no outlier, and steps must add up too
            values = found.columns[part][found.columns[part] <= mixture.total * 1.025]
            ends = guessing.span(np.unique(values), log=False)
            if not (mixture.exact and len(steps) == 1 and None not in steps):
                draft.parameters[part] = ends | {"high": min(ends["high"], mixture.total)}
            elif (step := draft.parameters[part]["step"]) and not np.isclose(
                values / step, np.round(values / step)
            ).all():
                draft.parameters[part] = ends
            else:
                draft.parameters[part] = {"low": values.min().item(), "high": values.max().item(), "step": step}
        draft.mixtures.append(mixture)
        draft.guesses.append(f"{listing(mixture.parts)} always add up to {mixture.total:g}, which is now a limit.")


def _add_remarks(draft: Draft, found: Survey) -> None:
    guesses, objective = draft.guesses, draft.objective
    for header, table in draft.parameters.items():
        words = [str(choice) for choice in table.get("choices", ())]
        if twins := [
            word for word in words if sum(fold(word).strip(".") == fold(other).strip(".") for other in words) > 1
        ]:
            guesses.append(
                f"In {header}, {listing(twins)} differ only in case or the like. If they are one, correct the data."
            )
    guesses += [f"The file was read with {entry(key, value)}." for key, value in found.recorded.items()]
    if key := _key(found, [*draft.parameters, *draft.outcomes]):
        draft.recorded["key"] = key
        guesses.append(f"{key} names each row, so it is the key by which a row is known again.")
    if found.signals:
        guesses.append(f"The file holds traces: {listing(found.signals, 6)}. A parameter is its signal's early mean.")
    if objective in found.varying:
        event = guessing.guess_event(objective, found.varying[objective])
        draft.outcomes = {"time_to_event": draft.outcomes[objective] | {"unit": "s", "event": event}}
        guesses.append(
            f"{objective} changes within a shot, so the objective is the time to an event in it. The threshold is a "
            "guess. For any other figure of merit, import a table with a value per shot, and name its column."
        )


def _key(found: Survey, taken: Sequence[str]) -> str | None:
    """A column of labels such as JD-001, in a file that has no shot numbers."""
    if found.numbered or "key" in found.recorded or not found.whole:
        return None
    for header, cells in found.columns.items():
        labels = all(isinstance(cell, str) and re.fullmatch(r"[^\W\d]\S*\d\w?", cell) for cell in cells)
        if header not in taken and guessing.identifies(header) and labels and len(set(cells)) == len(cells):
            return header
    return None


def _from_vocs(found: Survey, objective: str | None, goal: str, headers: Sequence[str]) -> Draft:
    tables, guesses = vocs_tables(found.vocs), ["The bounds, goals and constraints are those of the file's VOCS."]
    outcomes, parameters = tables["outcomes"], tables["parameters"]
    for name in [name for name, table in outcomes.items() if not table]:
        if any(isinstance(cell, str) for cell in found.columns.get(name, ())):
            del outcomes[name]
            guesses.append(f"{name} is no single number. It is stored, and not declared.")
    if objective is not None:
        outcomes = {objective: {}} | outcomes | {objective: outcomes.get(objective, {}) | {"goal": goal}}
    if not (goals := [name for name, table in outcomes.items() if "goal" in table]):
        raise InputError("The VOCS has nothing to minimise or maximise. Name that with --maximize or --minimize.")
    if headers:
        parameters = {header: parameters.get(header, {"low": -math.inf, "high": math.inf}) for header in headers}
    for own in (parameters, tables["context"]):
        for name in [
            name for name, table in own.items() if not math.isfinite(table.get("high", 0) - table.get("low", 0))
        ]:
            if not (table := guessing.declaration(found.columns.get(name, np.empty(0)))):
                raise InputError(f"The VOCS gives {name} no finite range, and the data have no value of it.")
            own[name] = table
            guesses.append(f"{name} has no range in the VOCS, so it has the one that the shots span.")
    if not parameters:
        raise InputError("The VOCS has no variables. Name some with --parameters.")
    if constants := found.vocs.get("constants"):
        guesses.append(f"Its constants are left to you: {listing(constants)}.")
    return Draft(parameters, {goals[0]: {}} | outcomes, guesses, dict(found.recorded), context=tables["context"])
