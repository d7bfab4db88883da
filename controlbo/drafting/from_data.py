"""Drafts a campaign from what recorded files hold."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from controlbo.drafting import guessing, processes
from controlbo.drafting.from_vocs import from_vocs
from controlbo.drafting.knobs import Verdict, find_knobs
from controlbo.drafting.moving_in import Layout, trial_layout
from controlbo.drafting.relations import mixtures
from controlbo.drafting.structure import add_structure
from controlbo.drafting.template import Draft, Table
from controlbo.drafting.toml_text import entry
from experiments_db.importing.survey import Survey
from experiments_db.vocabulary.errors import InputError, listing, nearest
from experiments_db.vocabulary.headers import fold, match_headers, split_unit
from experiments_db.vocabulary.outcomes import SUMMARIES

Ask = Callable[[str, bool], bool]  # a question, and the answer that is expected

OTHERS_SHOWN = 60
MOST_QUESTIONS = 12
MOST_DOUBTS = 10  # lines
MOST_WORDS = 5  # that may stand for no value


def from_data(found: Survey, named_goals: Sequence[tuple[str, str]], names: Sequence[str], ask: Ask | None) -> Draft:
    """Drafts from a survey, and from the goals and parameters that the user has named, which keep their spelling."""
    goal_names = [name for name, _ in named_goals]
    layout = trial_layout(found, list(match_headers(goal_names, list(found.columns)).values()))
    short = {header: split_unit(header)[0] for header in found.columns} | (layout.names if layout else {})
    headers = [_header(name, found, short) for name in names]
    typed = [header for name in (*names, *goal_names) for header in match_headers([name], list(short)).values()]
    goals = distinct_goals((_header(name, found, short), goal) for name, goal in named_goals)
    _require_numbers(found, goals)
    if found.vocs:
        return from_vocs(found, goals, headers)
    draft = Draft({}, {header: {"goal": goal} for header, goal in goals.items()}, [], dict(found.recorded))
    if not goals:
        _guess_goal(draft, found, layout, headers, ask)
    tables = {header: table for header, column in found.columns.items() if (table := guessing.declaration(column))}
    profiles = processes.profiles_in(found, headers, draft.outcomes)
    if not headers:
        verdicts = layout.knobs if layout else find_knobs(found, list(draft.outcomes))
        taken = [*draft.outcomes, *(found.varying if profiles else ())]
        verdicts = _settled({h: v for h, v in verdicts.items() if h not in taken}, ask)
        headers = [header for header, verdict in verdicts.items() if verdict.knob]
        draft.guesses += _on_knobs(verdicts) if headers or not profiles else []
    headers = [header for header in headers if header not in profiles]
    if not (headers or profiles):
        raise InputError(f"No column besides {draft.objective} looks like a setting. Name some with --parameters.")
    for header in headers:
        if not (table := tables.get(header) or guessing.choices_of(found.columns[header])):
            words = guessing.stray_words(found.columns[header])
            raise InputError(
                f"{header} cannot be drafted: a parameter needs a column of numbers, or of at most "
                f"{guessing.MOST_CHOICES} different values.{_as_empty(words) if words else ''}"
            )
        draft.parameters[header] = table
    draft.guesses.append(
        "Bounds and choices are what the recorded shots span, less outliers. They are not safe limits."
    )
    if layout:
        _as_the_tool_drew(draft, found)
        _add_results(draft, layout, ask)
    if profiles:
        processes.add_process(draft, found, profiles)
    used = (*headers, *profiles, *draft.states, *draft.outcomes)
    draft.others = dict([item for item in tables.items() if item[0] not in used][:OTHERS_SHOWN])
    _add_mixtures(draft, found)
    add_structure(draft, found)
    _add_remarks(draft, found)
    _summarise_traces(draft, found, guessed=not goals)
    draft.short = {header: name for header, name in short.items() if header not in typed}
    draft.units = {header: unit for header in short if (unit := split_unit(header)[1] or found.units.get(header))}
    return draft


def distinct_goals(goals: Iterable[tuple[str, str]]) -> dict[str, str]:
    directions: dict[str, str] = {}
    for name, goal in goals:
        if directions.setdefault(name, goal) != goal:
            raise InputError(f"Give {name} to --maximize or to --minimize, not both.")
    return directions


def _require_numbers(found: Survey, goals: Iterable[str]) -> None:
    for header in goals:
        if words := list(dict.fromkeys(cell for cell in found.columns[header] if isinstance(cell, str))):
            remedy = _as_empty(words) if len(words) <= MOST_WORDS else ""
            raise InputError(f"{header} holds text, such as {words[0]!r:.60}, and an objective needs numbers.{remedy}")


def _as_empty(words: Sequence[str]) -> str:
    option = shlex.quote(f"empty={json.dumps(words[:MOST_WORDS], ensure_ascii=False)}")
    return f" If that means no value, add: --recorded {option}"


def _guess_goal(draft: Draft, found: Survey, layout: Layout | None, taken: Sequence[str], ask: Ask | None) -> None:
    if layout and layout.results:
        objective = layout.results[0]
        goal = guessing.goal_by_name(objective) or layout.goal
    elif guess := guessing.guess_objective(found, taken):
        objective, goal = guess
    else:
        raise InputError(f"No column of numbers is left for an objective. The columns are {listing(found.columns)}.")
    _require_numbers(found, [objective])
    timed = objective in found.varying and guessing.marks_event(objective)
    figure = f"time to an event in {objective}" if timed else objective
    goal = _direction(figure, "maximize" if timed else goal, ask)
    draft.outcomes[objective] = {"goal": goal}
    draft.guesses.append(f"The objective is a guess: {goal} {figure}. Choose with --maximize NAME or --minimize NAME.")


def _direction(figure: str, usual: str, ask: Ask | None) -> str:
    if ask is None:
        return usual
    return "maximize" if ask(f"Is a higher {figure} better?", usual == "maximize") else "minimize"


def _add_results(draft: Draft, layout: Layout, ask: Ask | None) -> None:
    """Declares the other results of a tool's trials."""
    others = [header for header in layout.results if header not in (*draft.parameters, *draft.outcomes)]
    for header in others:
        draft.outcomes[header] = {}
        if layout.all_goals:
            goal = _direction(header, guessing.goal_by_name(header) or layout.goal, ask)
            draft.outcomes[header] = {"goal": goal}
            draft.guesses.append(f"{header} is a goal too, and its direction a guess: {goal}.")
    if others and not layout.all_goals:
        draft.guesses.append(f"{layout.tool} also recorded {listing(others)}. Give each its goal or its bound.")
    for header in layout.constraints:
        draft.outcomes.setdefault(header, {})["at_most"] = 0.0
    if layout.constraints:
        draft.guesses.append(f"The constraints of {layout.tool} hold at 0 or less, and so they do here.")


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
    doubts = sorted((verdict for verdict in groups if not verdict.sure), key=lambda verdict: not verdict.knob)
    for verdict in doubts[:MOST_DOUBTS]:
        fate = "Taken as a parameter" if verdict.knob else "Left out"
        lines.append(f"The data cannot tell whether you set {listing(groups[verdict], 20)}. {fate}: {verdict.why}.")
    if rest := [header for verdict in doubts[MOST_DOUBTS:] for header in groups[verdict]]:
        lines.append(f"The data cannot tell whether you set {listing(rest, 20)} either.")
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
    guesses = draft.guesses
    for header, table in draft.parameters.items():
        words = [str(choice) for choice in table.get("choices", ())]
        if twins := [
            word for word in words if sum(fold(word).strip(".") == fold(other).strip(".") for other in words) > 1
        ]:
            guesses.append(
                f"In {header}, {listing(twins)} differ only in case or the like. If they are one, correct the data."
            )
        if gaps := found.gap_words.get(header):
            guesses.append(
                f"In {header}, {listing(gaps)} was read as no value. If it is a choice, add it to the others."
            )
        if "low" in table:
            values = found.columns[header]
            if len(far := np.unique(values[(values < table["low"]) | (values > table["high"])])):
                guesses.append(
                    f"The bounds of {header} leave out {listing((f'{v:g}' for v in far), 4)}, as far from the rest."
                )
    guesses += [f"The file was read with {entry(key, value)}." for key, value in found.recorded.items()]
    if key := _key(found, [*draft.parameters, *draft.outcomes]):
        draft.recorded["key"] = key
        guesses.append(f"{key} names each row, so it is the key by which a row is known again.")
    if found.signals and not draft.waveforms:
        guesses.append(
            f"The file holds traces: {listing(found.signals, 6)}. A parameter is its signal's early mean. "
            "For knots, name a signal that moves within a shot in --parameters."
        )


def _summarise_traces(draft: Draft, found: Survey, guessed: bool) -> None:
    """A goal that changes within a shot becomes its mean. A countdown, or a guessed mark of an event, gives a time."""
    outcomes: Table = {}
    for header, table in draft.outcomes.items():
        if header not in found.varying:
            outcomes[header] = table
            continue
        event = guessing.guess_event(header, found.varying[header])
        if guessing.is_countdown(header) or (guessed and guessing.marks_event(header)):
            name = f"time_to_{header}" if "time_to_event" in outcomes else "time_to_event"
            outcomes[name] = table | {"unit": draft.clock, "event": event}
            draft.guesses.append(
                f"{header} changes within a shot, so the goal is the time to an event in it. The threshold is a guess."
            )
        else:
            name, unit = split_unit(header)
            unit = unit or found.units.get(header, "")
            summary = "final" if draft.waveforms and processes.accumulates(found.courses[header]) else "mean"
            outcomes[f"{summary}_{name}"] = table | {summary: {"signal": header}} | ({"unit": unit} if unit else {})
            draft.guesses.append(
                f"{header} changes within a shot, so the goal is its {summary} value. "
                f"It can be any of {listing(SUMMARIES)}, and take a start and an end. "
                f"For the time to an event, write {entry('event', event)} in its place."
            )
    draft.outcomes = outcomes


def _key(found: Survey, taken: Sequence[str]) -> str | None:
    """A column of labels such as JD-001, in a file that has no shot numbers."""
    if found.numbered or "key" in found.recorded or not found.whole:
        return None
    for header, cells in found.columns.items():
        labels = all(isinstance(cell, str) and re.fullmatch(r"[^\W\d]\S*\d\w?", cell) for cell in cells)
        if header not in taken and guessing.identifies(header) and labels and len(set(cells)) == len(cells):
            return header
    return None
