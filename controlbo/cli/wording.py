"""Results in words, for people. `--json` prints the same results for programs."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlbo.cli.terminal import assignments, brief, one_line, table
from controlbo.phrasing import (
    counted,
    extent,
    score_table,
    seeds_behind,
    subject,
)
from controlbo.presentation import facts
from controlbo.presentation.facts import expectations, grounds
from controlbo.results import Comparison, Position, Prediction, Status, TrainedDynamics, TrainedPolicy
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.problem import Problem
from experiments_db.vocabulary.records import OPEN

Data = Mapping[str, Any]


def prediction(problem: Problem, expected: Prediction) -> list[str]:
    return [one_line(str(line)) for line in (*expectations(problem, expected), *grounds(problem, expected))]


def predicted(problem: Problem, expected: Prediction) -> str:
    """Words the answer of `predict`, which names the follower's reply if it has found one."""
    levels = expected.get("levels")
    reply = [f"The follower replies {assignments(levels['lower'])}"] if levels else []
    return "\n".join([*reply, *prediction(problem, expected)])


def setting(problem: Problem, title: str, result: Data) -> str:
    context = f" at {assignments(result['context'])}" if result["context"] else ""
    values = [f"  {assignments({name: value})}" for name, value in result["parameters"].items()]
    for name, points in result.get("waveforms", {}).items():
        values.append(
            f"  {name} through time: " + ", ".join(f"{brief(y)} at {problem.time_in_words(t)}" for t, y in points)
        )
    return "\n".join([f"{title}{context}:", *values, *prediction(problem, result["prediction"])])


def proposal(problem: Problem, trial: Data, file: Path) -> str:
    outcomes = {name: problem.outcomes[name] for name in trial["wanted"] if name in problem.outcomes}
    needs_file = any(outcome.window for outcome in outcomes.values())  # and else the time of an event may be typed
    traced = [name for name, outcome in outcomes.items() if needs_file and outcome.signal]
    names = [name for name in (*trial["wanted"], *trial["prediction"].get("observed", ())) if name not in traced]
    words = [f"`{name}`=VALUE" if "=" in name else f"{name}=VALUE" for name in names]
    values = shlex.join(words + ["--file", "DATA"] * bool(traced))
    title, command = f"Trial {trial['id']}", f"controlbo tell {shlex.quote(str(file))} {trial['id']} {values}"
    return f"{setting(problem, title, trial)}\nAfter the shot: {command}"


def sheet(trials: list[dict[str, Any]], file: Path, path: Path) -> str:
    names = list(dict.fromkeys(name for trial in trials for name in trial["parameters"]))
    rows = [[trial["id"], *map(trial["parameters"].get, names)] for trial in trials]
    back = shlex.join(["controlbo", "tell", str(file), "--from", str(path)])
    return f"{table(['trial', *names], rows, 15)}\nWrote {path}. Once it has results: {back}"


def told_sheet(changed: list[dict[str, Any]], waiting: list[int]) -> str:
    lines = [f"Trial {one['id']} has a new note." if one["state"] in OPEN else ending(one) for one in changed]
    still = [f"Still waiting: trial {listing(waiting)}."] * bool(waiting)
    return "\n".join([*(lines or ["The sheet holds nothing new."]), *still])


def best(problem: Problem, found: Data) -> str:
    if levels := found["prediction"].get("levels"):
        context = f" at {assignments(found['context'])}" if found["context"] else ""
        choices = [
            f"  The leader sets {assignments(levels['upper'])}",
            f"  The follower replies {assignments(levels['lower'])}",
        ]
        return "\n".join([f"Believed best{context}:", *choices, *prediction(problem, found["prediction"])])
    if not found["pareto"]:
        return "\n".join([setting(problem, "Believed best", found), *gain(found["expected_gain"])])
    goals = found["prediction"]["outcomes"]
    rows = [
        [*one["parameters"].values(), *(one["prediction"]["outcomes"][name]["mean"] for name in goals)]
        for one in found["pareto"]
    ]
    front = table([*found["parameters"], *goals], rows, 6)
    balanced = setting(problem, "Most balanced", found)
    return "\n".join([balanced, *gain(found["expected_gain"]), "", "The Pareto set:", front])


def gain(expected: Mapping[str, float] | None) -> list[str]:
    gains = ", ".join(f"{brief(value, 2)} in {name}" for name, value in (expected or {}).items())
    return [f"Further shots are expected to gain about {gains}"] * bool(gains)


def position(where: Position) -> str:
    verb = "is at" if where["certain"] else "may not be where it was last sent, which is"
    return f"The machine {verb} {where['at']}: {assignments(where['parameters'])}"


def ending(trial: Data) -> str:
    values = (
        f"{name} {'>=' if name in trial['at_least'] else '='} {brief(y, 6)}" for name, y in trial["outcomes"].items()
    )
    said = brief(trial["reason"]).removeprefix("failed: ") or listing(values)  # as a sheet's cell has it
    if trial["state"] == "stopped" and trial["outcomes"]:
        said += f". It has {listing(values)}"
    if proposed := trial.get("proposed"):
        other = {name: value for name, value in trial["parameters"].items() if value != proposed.get(name)}
        how = "replanned to" if "interventions" in trial else "fired at"
        said += (", " * bool(said) + f"{how} {assignments(other)}") * bool(other)
    return f"Trial {trial['id']} {trial['state']}" + (f": {said}" if said else ".")


def change(amendment: Data) -> str:
    return one_line(facts.change(amendment["old"], amendment["new"]))


def first_lines(lines: list[str], most: int = 20) -> list[str]:
    rest = [f"and {len(lines) - most:,} more, which --json lists"] * (len(lines) > most)
    return [f"  {line}" for line in lines[:most] + rest]


def status(summary: Status) -> str:
    lines = [
        f"Campaign {summary['name']}: method {summary['method']}, adapter {summary['adapter']}",
        f"Database: {summary['database']}",
        "Shots: " + (", ".join(f"{count:,} in {name}" for name, count in summary["datasets"].items()) or "none"),
        "Trials: " + (", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count) or "none"),
    ]
    if summary["model"]:
        lines.append(f"Trained model: {summary['model'][:12]}")
    lines += achievements(summary)
    if summary["machine"] and summary["machine"]["parameters"]:
        lines.append(position(summary["machine"]))
    if (number := summary["not_back_from"]) is not None:
        why = "broke a critical constraint" if number in summary["violations"] else "is not known to have been safe"
        lines.append(f"The machine is NOT back at a safe setting after trial {number}, which {why}.")
    if summary["unacknowledged"]:
        lines.append(f"`run` fires nothing until you `acknowledge` trial {listing(summary['unacknowledged'])}.")
    for trial in summary["open"]:
        wants = f", to measure {', '.join(trial['wanted'])}" * ("queries" in summary)
        lines.append(
            f"Trial {trial['id']} is {trial['state']}: {assignments(trial['parameters'] | trial['context'])}{wants}"
        )
        if "outdated" in trial:
            lines.append(f"  It is out of date: {trial['outdated']}. To propose anew, `abandon` it.")
        if "refused" in trial:
            lines.append(f"  Do not fire it: {', and '.join(trial['refused'])}.")
    if summary["trials"]["running"] and summary["adapter"] != "manual":
        lines.append("Unless a run is under way, `controlbo run FILE --shots 0` looks for the result.")
    return "\n".join(lines)


def achievements(summary: Status) -> list[str]:
    lines = []
    if summary["success_rate"] is not None:
        lines.append(f"Success rate: {summary['success_rate']:.0%}")
    if "queries" in summary:
        asked = ", ".join(f"{count} of {name}" for name, count in summary["queries"].items())
        lines.append(f"Queries: {asked}, at a cost of {summary['cost']:g}")
    if spent := summary.get("spent"):
        lines.append(
            f"Spent {summary['cost']:g} on {counted(spent['runs'], 'run')}, "
            f"of which {spent['at_target']:g} on the {spent['runs_at_target']} at the target"
        )
    if seen := summary["best_shot"]:
        gave, where = assignments(seen["outcomes"], 6), assignments(seen["parameters"])
        lines.append(f"Best shot seen: trial {seen['trial']}, {gave} at {where}")
    if broke := summary["violations"]:
        lines.append(f"VIOLATIONS: {len(broke)} (latest first: trial {listing(broke[::-1])})")
    return lines + gain(summary["expected_gain"])


def _trained_policy(report: TrainedPolicy) -> str:
    rows = [[*one.values(), "chosen" * (one["epoch"] == report["chosen_epoch"])] for one in report["epochs"]]
    datasets = ", ".join(report["datasets"])
    title = f"Policy {report['model'][:12]}, from {report['episodes']:,} episodes (datasets: {datasets}):"
    return f"{title}\n{table(['epoch', 'loss', report['scored_by'], ''], rows, 3)}"


def _warnings(problem: Problem, name: str, figures: Data) -> list[str]:
    rows = [
        [
            f"{alarm['threshold']:.0%}",
            "" if alarm["caught"] is None else f"{alarm['caught']:.0%}",
            alarm["warning_time"] and problem.time_in_words(alarm["warning_time"], 3),
            f"{alarm['false_alarms']:.0%}",
        ]
        for alarm in figures["alarms"]
    ]
    within = problem.time_in_words(figures["within"], 3)
    return [
        f"Warnings of {name} within {within}, on {figures['shots']:,} later shots with {figures['events']:,} events:",
        table(["alarm at", "events caught", "median warning", "shots with a false alarm"], rows),
    ]


def trained(problem: Problem, report: TrainedDynamics | TrainedPolicy) -> str:
    if report["trained"] == "policy":
        return _trained_policy(report)
    figures = report["validation"]
    rows = [
        [name, s["error"], s["error_if_nothing_changes"], f"{s['coverage_90']:.0%}"]
        for name, s in figures["states"].items()
    ]
    step = problem.time_in_words(report["step"])
    lines = [
        f"Used {report['shots']:,} shots with {report['events']:,} events, in steps of {step}.",
        f"Rollouts of {figures['shots']:,} later shots from their own start, by a member that had not seen them:",
        table(["state", "rms error", "if nothing changes", "inside the 90% interval"], rows, 3),
    ]
    if hazard := figures.get("hazard"):
        thirds = ", ".join(f"{third['predicted']:.0%} / {third['observed']:.0%}" for third in hazard["calibration"])
        lines.append(f"Hazard concordance: {brief(hazard['concordance'], 2) or 'unknown'} (0.5 is chance)")
        lines.append(f"Share without an event, predicted / observed, by thirds: {thirds}")
    for name, own in figures.get("warnings", {}).items():
        lines += _warnings(problem, name, own)
    if "new_shots" in report:
        before = {name: own["error"] for name, own in figures.get("new", {}).get("states", {}).items()}
        errors = f" Its rms errors on them, before: {assignments(before, 3)}" * bool(before and report["new_shots"])
        lines.append(f"New since the last training: {counted(report['new_shots'])}.{errors}")
    return "\n".join([*lines, "", "Verdict:", *(f"  {sentence}" for sentence in report["verdict"])])


def comparison(result: Comparison) -> str:
    lines = [f"{subject(result, result['objective'])} {extent(result)}; {seeds_behind(result)}:"]
    lines.append(table(*score_table(result)))
    if result["scoring"] == "regret":
        lines.append(f"The optimum: {assignments(result['optimum'], 6)}")
    return "\n".join(filter(None, [*lines, result.get("note")]))
