"""The views that are tables: the latest shots, the corrections, and what the campaign declares."""

from collections.abc import Mapping
from typing import Any

from controlbo.phrasing import breaches, counted
from controlbo.presentation.facts import change, written
from controlbo.presentation.inputs import Inputs
from controlbo.presentation.latest import remarks_on
from controlbo.presentation.parts import Section, Table, some_of
from experiments_db.queries.views import read_records
from experiments_db.storage.schema import from_json
from experiments_db.vocabulary.columns import (
    KEY,
    LABELS,
    MACHINE,
    NOTE,
    REASON,
    VIOLATION,
    declared_columns,
)
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.outcomes import Outcome
from experiments_db.vocabulary.problem import AT_LEAST, MEASURED, RESERVED

MAX_ROWS = 20
MAX_INPUTS = 10
MAX_TEXTS = 3


def latest_shots(inputs: Inputs) -> Section | None:
    config, own = inputs.config, bool(len(inputs.own))
    if (shots := inputs.listed).empty:
        return Section(_day_in_words(inputs.day)) if inputs.day else None
    latest = shots.iloc[::-1][: None if inputs.day else MAX_ROWS]
    names = [*list(config.outcomes)[:MAX_INPUTS], *list(config.inputs)[:MAX_INPUTS]]
    known = {*RESERVED, REASON, *LABELS, *declared_columns(latest, config)}
    texts = [name for name in latest if name not in known and any(isinstance(cell, str) for cell in latest[name])]
    titles = {KEY: config.recorded.key or "Key", MACHINE: "Machine's shot"}
    labels = {name: title for name, title in titles.items() if name in latest and latest[name].notna().any()}
    rows = []
    for shot, remarks in zip(latest.to_dict("records"), remarks_on(config, shots, latest.index), strict=True):
        trial = inputs.trials[shot["shot"] - 1] if own and shot["shot"] <= len(inputs.trials) else None
        notes = [*remarks, shot.get(REASON), shot.get(NOTE)]
        notes += ["fired otherwise than proposed" if trial.proposed else trial.prediction.get("note")] if trial else []
        notes += [f"{name}: {written(shot[name])}" for name in texts[:MAX_TEXTS] if written(shot[name])]
        cells = [*(written(shot[name]) for name in labels), *(_cell(shot, name) for name in names)]
        rows.append(
            [
                str(shot["shot"]),
                shot["state" if own else "dataset"],
                *cells,
                "; ".join(filter(None, map(written, notes))),
            ]
        )
    headers = [
        *(("Trial", "State") if own else ("Shot", "Dataset")),
        *labels.values(),
        *map(inputs.heading, names),
        "Notes",
    ]
    if not any(row[-1] for row in rows):
        headers, rows = headers[:-1], [row[:-1] for row in rows]
    caption = "The latest comes first. A measured value stands in brackets."
    caption = f"{_day_in_words(inputs.day)} {caption}" if inputs.day else caption
    caption += some_of(len(latest), len(shots), "shots") + some_of(len(names), len(config.names), "columns")
    return Section(caption, tables=[Table(inputs.origin(latest["dataset"]).capitalize(), headers, rows)])


def _day_in_words(day: Mapping[str, Any]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in day["states"].items())
    said = [f"From {day['time'].replace('T', ' ')} on: {states or 'no shots'}."]
    if day["success_rate"] is not None:
        said.append(f"{day['success_rate']:.0%} of the results were a success.")
    if best := day["best_shot"]:
        gave = listing(f"{name} = {written(value, 6)}" for name, value in best["outcomes"].items())
        said.append(f"The best was trial {best['trial']}, with {gave}.")
    return " ".join(said + [f"VIOLATIONS: {listing(day['violations'])}."] * bool(day["violations"]))


def violations(inputs: Inputs) -> Section | None:
    if VIOLATION not in inputs.own or (broke := inputs.own[inputs.own[VIOLATION]]).empty:
        return None
    rows = [
        [str(broke["shot"].iloc[row]), breaches(inputs.config, broke.iloc[[row]])]
        for row in range(len(broke))[::-1][:MAX_ROWS]
    ]
    caption = f"{counted(len(broke), 'trial')} of this campaign broke a limit that was not to be risked."
    return Section(
        caption + some_of(MAX_ROWS, len(broke), "violations"), tables=[Table("", ["Trial", "What it broke"], rows)]
    )


def _cell(shot: Mapping[Any, Any], name: str) -> str:
    value, measured = written(shot[name], 6), written(shot.get(name + MEASURED), 6)
    return (
        "≥ " * (shot.get(name + AT_LEAST) is True) + value + (f" ({measured})" if measured not in ("", value) else "")
    )


def corrections(inputs: Inputs) -> Section | None:
    with inputs.history.store.reading() as connection:
        amendments = read_records(connection, "amendments")
    amendments = amendments[amendments["dataset"].isin([inputs.config.name, *inputs.imported["dataset"].unique()])]
    if amendments.empty:
        return None
    rows = []
    for one in amendments.iloc[::-1][:MAX_ROWS].to_dict("records"):
        changes = change(from_json(one["old"]), from_json(one["new"]))
        rows.append([one["dataset"], str(one["shot"]), changes, one["reason"], one["created_at"][:10]])
    caption = "Models and figures use the corrected values." + some_of(MAX_ROWS, len(amendments), "corrections")
    return Section(caption, tables=[Table("", ["Dataset", "Shot", "Change", "Reason", "Date"], rows)])


def declarations(inputs: Inputs, actions: Mapping[str, Variable] | None = None) -> Section:
    config = inputs.config
    rows = [[name, f"{own.level or ''} outcome".strip(), _aim(own), own.unit] for name, own in config.outcomes.items()]
    rows += [
        [name, f"{own.level or ''} parameter".strip(), _range(own), own.unit] for name, own in config.parameters.items()
    ]
    rows += [[name, "context", _range(own), own.unit] for name, own in config.context.items()]
    rows += [[name, "action", _range(own), own.unit] for name, own in (actions or {}).items()]
    rows += [["", "limit", text, ""] for text in config.limits]
    return Section("As the campaign file has it today.", tables=[Table("", ["Name", "Role", "Declared", "Unit"], rows)])


def _range(variable: Variable) -> str:
    when = [f"when {condition}"] if (condition := getattr(variable, "when", None)) else []
    if variable.descriptors:
        return ", ".join([f"{len(variable.choices or ()):,} choices, described by {variable.descriptors}", *when])
    if variable.choices:
        return ", ".join([*(written(choice, 15) for choice in variable.choices), *when])
    parts = [" to ".join(written(end, 15) for end in variable.bounds), "log scale" * variable.log]
    parts += ["periodic" * bool(variable.periodic), *when]
    for key, words in (("step", "in steps of {}"), ("max_change", "by at most {} a shot"), ("start", "starting at {}")):
        if (value := getattr(variable, key, None)) is not None:
            parts.append(words.format(written(value, 15)))
    return ", ".join(filter(None, parts))


def _aim(outcome: Outcome) -> str:
    levels = {"target": outcome.target, "weight": outcome.weight, "ceiling": outcome.ceiling}
    levels |= {"at least": outcome.at_least, "at most": outcome.at_most}
    parts: list[Any] = [
        outcome.goal,
        *(f"{words} {written(level, 15)}" for words, level in levels.items() if level is not None),
    ]
    parts += [outcome.risk and f"in all but {outcome.risk:.0%} of shots", outcome.formula and f"= {outcome.formula}"]
    return ", ".join(filter(None, [*parts, "critical" * bool(outcome.critical)])) or "kept only"
