"""Results in words, for people. `--json` prints the same results for programs."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlbo.cli.terminal import assignments, brief, table
from controlbo.phrasing import (
    ACCOUNTS,
    UNKNOWN_HEADERS,
    as_chance,
    counted,
    extent,
    score_table,
    seeds_behind,
    spanned,
    subject,
    unknown_rows,
)
from controlbo.results import Comparison, Position, Prediction, Reply, Status, TrainedDynamics, TrainedPolicy
from experiments_db.vocabulary.columns import WITHDRAWN
from experiments_db.vocabulary.errors import listing
from experiments_db.vocabulary.records import OPEN

Data = Mapping[str, Any]


def prediction(expected: Prediction) -> list[str]:
    lines = [expected["note"]] if "note" in expected else []
    if success := expected.get("success"):
        lines.append(f"Chance of success: {spanned(success['chance'], (success['low'], success['high']), '.0%')}")
    for name, value in expected.get("outcomes", {}).items():
        lines.append(f"Expected {name}: {spanned(value['mean'], (value['low'], value['high']), least=4)}")
    for name, risk in expected.get("risk", {}).items():
        share = spanned(risk["share"], (risk["low"], risk["high"]), ".0%")
        lines.append(f"Share of such shots that would break {name}: {share}. Allowed: {risk['allowed']:.0%}")
    if "feasible" in expected:
        hold = "hold, within their allowed shares" if "risk" in expected else "hold"
        lines.append(f"Chance that the constraints {hold}: {expected['feasible']:.0%}")
    if "failure" in expected:
        lines.append(f"Chance of no result: {expected['failure']:.0%}")
    if model := expected.get("model"):
        chance = f", with success {model['chance']:.0%}" if "chance" in model else ""
        alone = f"The model alone expects {brief(model['expects'])} of the goal{chance}"
        lines.append(f"{alone}. Trust in it: {model['trust']:.0%}")
        if expected["nearest"] and "unknowns" not in expected:  # without shots, the shift is only the hyperprior's
            lines.append(f"The shots so far suggest a shift of: {assignments(model['shift'], 2)}")
    for name, one in expected.get("datasets", {}).items():
        lines.append(f"Trust in {name}: {one['trust']:.0%}. {ACCOUNTS[one['account']]}")
    if delivered := expected.get("delivered"):
        lines.append(
            f"The hardware is expected to deliver {assignments(delivered, 4)}, which the prediction allows for"
        )
    lines += expected.get("corrections", ())
    if "recommendation" in expected:
        lines.append(f"Believed best so far: {assignments(expected['recommendation'])}")
    for near in expected.get("nearest", ()):
        gave = f"{'at least ' * near['at_least']}{brief(near['outcome'])}"
        gave = f"{expected['nearest_of']} = {gave}" if "nearest_of" in expected else gave
        lines.append(f"Nearby: shot {near['shot']} of {near['dataset']} gave {gave} (distance {near['distance']:.2f})")
    return lines


def setting(title: str, result: Data) -> str:
    context = f" at {assignments(result['context'])}" if result["context"] else ""
    values = [f"  {assignments({name: value})}" for name, value in result["parameters"].items()]
    for name, points in result.get("waveforms", {}).items():
        values.append(f"  {name} through time: " + ", ".join(f"{brief(y)} at {brief(t)} s" for t, y in points))
    return "\n".join([f"{title}{context}:", *values, *prediction(result["prediction"])])


def proposal(trial: Data, file: Path) -> str:
    names = [*trial["wanted"], *trial["prediction"].get("observed", ())]
    values = shlex.join(f"`{name}`=VALUE" if "=" in name else f"{name}=VALUE" for name in names)
    title = f"Trial {trial['id']}"
    return f"{setting(title, trial)}\nAfter the shot: controlbo tell {shlex.quote(str(file))} {trial['id']} {values}"


def sheet(trials: list[dict[str, Any]], file: Path, path: Path) -> str:
    names = list(dict.fromkeys(name for trial in trials for name in trial["parameters"]))
    rows = [[trial["id"], *map(trial["parameters"].get, names)] for trial in trials]
    back = shlex.join(["controlbo", "tell", str(file), "--from", str(path)])
    return f"{table(['trial', *names], rows, 15)}\nWrote {path}. Once it has results: {back}"


def told_sheet(changed: list[dict[str, Any]], waiting: list[int]) -> str:
    lines = [f"Trial {one['id']} has a new note." if one["state"] in OPEN else ending(one) for one in changed]
    still = [f"Still waiting: trial {listing(waiting)}."] * bool(waiting)
    return "\n".join([*(lines or ["The sheet holds nothing new."]), *still])


def replies(reply: Reply) -> list[str]:
    gets = reply["leader_gets"]
    return [
        f"Chance of that reply, or one near it: {as_chance(reply['chance'])}",
        *(
            f"It may reply {assignments(other['parameters'], 3)} instead ({as_chance(other['chance'])}), "
            f"and then the leader gets {brief(other['leader_gets'])}"
            for other in reply["others"]
        ),
        f"Over all replies, the leader gets {spanned(gets['mean'], (gets['low'], gets['high']), least=4)}",
    ]


def best(found: Data) -> str:
    if levels := found["prediction"].get("levels"):
        context = f" at {assignments(found['context'])}" if found["context"] else ""
        choices = [
            f"  The leader sets {assignments(levels['upper'])}",
            f"  The follower replies {assignments(levels['lower'])}",
        ]
        sure = replies(found["prediction"]["reply"]) if "reply" in found["prediction"] else []
        return "\n".join([f"Believed best{context}:", *choices, *sure, *prediction(found["prediction"])])
    if not found["pareto"]:
        return "\n".join(
            [setting("Believed best", found), *gain(found["expected_gain"]), *unknowns(found["prediction"])]
        )
    goals = found["prediction"]["outcomes"]
    rows = [
        [*one["parameters"].values(), *(one["prediction"]["outcomes"][name]["mean"] for name in goals)]
        for one in found["pareto"]
    ]
    front = table([*found["parameters"], *goals], rows, 6)
    return "\n".join(
        [
            setting("Most balanced", found),
            *gain(found["expected_gain"]),
            "",
            "The Pareto set:",
            front,
            *unknowns(found["prediction"]),
        ]
    )


def unknowns(expected: Prediction) -> list[str]:
    rows = unknown_rows(expected)
    return ["", table(UNKNOWN_HEADERS, rows)] if rows else []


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
    said = brief(trial["reason"]) or listing(values)
    if proposed := trial.get("proposed"):
        other = {name: value for name, value in trial["parameters"].items() if value != proposed.get(name)}
        said += ", " * bool(said) + f"fired at {assignments(other)}"
    return f"Trial {trial['id']} {trial['state']}" + (f": {said}" if said else ".")


def change(amendment: Data) -> str:
    old, new = amendment["old"], amendment["new"]
    if new.get(WITHDRAWN):
        return f"withdrawn, with {listing(assignments({name: old[name]}) for name in old if name != WITHDRAWN)}"

    def shown(value: object) -> str:
        return f"{len(value['time']):,} samples" if isinstance(value, dict) else brief(value, 15) or "empty"

    parts = [f"{brief(name)} from {shown(old[name])} to {shown(new[name])}" for name in new if name != WITHDRAWN]
    return ", ".join(["restored"] * (WITHDRAWN in new) + parts) or "traces added"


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
        if "refused" in trial:
            lines.append(f"  Do not fire it: {', and '.join(trial['refused'])}.")
    if summary["trials"]["running"]:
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


def trained(report: TrainedDynamics | TrainedPolicy) -> str:
    if report["trained"] == "policy":
        return _trained_policy(report)
    figures = report["validation"]
    rows = [
        [name, s["error"], s["error_if_nothing_changes"], f"{s['coverage_90']:.0%}"]
        for name, s in figures["states"].items()
    ]
    lines = [
        f"Used {report['shots']:,} shots with {report['events']:,} events, in steps of {brief(report['step'])} s.",
        f"Rollouts of {figures['shots']:,} shots, each by a member that had not seen it:",
        table(["state", "rms error", "if nothing changes", "inside the 90% interval"], rows, 3),
    ]
    if hazard := figures.get("hazard"):
        thirds = ", ".join(f"{third['predicted']:.0%} / {third['observed']:.0%}" for third in hazard["calibration"])
        lines.append(f"Hazard concordance: {brief(hazard['concordance'], 2) or 'unknown'} (0.5 is chance)")
        lines.append(f"Share without an event, predicted / observed, by thirds: {thirds}")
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
