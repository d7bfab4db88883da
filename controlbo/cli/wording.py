"""Results in words, for people. `--json` prints the same results for programs."""

from collections.abc import Mapping
from typing import Any

from controlbo.cli.terminal import assignments, brief, table

Data = Mapping[str, Any]


def whole(trial: object) -> dict[str, Any]:
    """A trial with its result, as JSON."""
    return {key: value for key, value in vars(trial).items() if not key.startswith("_")}


def _span(value: float, ends: Any, style: str = "") -> str:
    digits = next((n for n in range(4, 15) if not ends or brief(ends[0], n) != brief(ends[1], n)), 4)
    middle, *both = (format(x, style) if style else brief(x, digits) for x in (value, *(ends or ())))
    return f"{middle} ({' to '.join(both)})" if both else middle


def prediction(expected: Data) -> list[str]:
    lines = [expected["note"]] if "note" in expected else []
    if success := expected.get("success"):
        lines.append(f"Chance of success: {_span(success['chance'], (success['low'], success['high']), '.0%')}")
    for name, value in expected.get("outcomes", {}).items():
        lines.append(f"Expected {name}: {_span(value['mean'], (value['low'], value['high']))}")
    if "feasible" in expected:
        lines.append(f"Chance that the constraints hold: {expected['feasible']:.0%}")
    if "failure" in expected:
        lines.append(f"Chance of no result: {expected['failure']:.0%}")
    if model := expected.get("model"):
        chance = f", with success {model['chance']:.0%}" if "chance" in model else ""
        lines.append(f"The model alone expects {brief(model['expects'])}{chance}. Trust in it: {model['trust']:.0%}")
        if expected["nearest"]:  # without shots, the shift is only the hyperprior's
            lines.append(f"The machine acts as if shifted by: {assignments(model['shift'], 2)}")
    if "recommendation" in expected:
        lines.append(f"Believed best so far: {assignments(expected['recommendation'])}")
    for near in expected.get("nearest", ()):
        gave = f"{'at least ' * near['at_least']}{brief(near['outcome'])}"
        lines.append(f"Nearby: shot {near['shot']} of {near['dataset']} gave {gave} (distance {near['distance']:.2f})")
    return lines


def setting(title: str, result: Data) -> str:
    context = f" at {assignments(result['context'])}" if result["context"] else ""
    values = [f"  {assignments({name: value})}" for name, value in result["parameters"].items()]
    return "\n".join([f"{title}{context}:", *values, *prediction(result["prediction"])])


def proposal(trial: Data) -> str:
    values = " ".join(f"{name}=VALUE" for name in trial["wanted"])
    title = f"Trial {trial['id']}"
    return f"{setting(title, trial)}\nAfter the shot: controlbo tell FILE {trial['id']} {values}"


def best(found: Data) -> str:
    if levels := found["prediction"].get("levels"):
        context = f" at {assignments(found['context'])}" if found["context"] else ""
        choices = [
            f"  The leader sets {assignments(levels['upper'])}",
            f"  The follower replies {assignments(levels['lower'])}",
        ]
        return "\n".join([f"Believed best{context}:", *choices, *prediction(found["prediction"])])
    if not found["pareto"]:
        return setting("Believed best", found)
    goals = found["prediction"]["outcomes"]
    rows = [
        [*one["parameters"].values(), *(one["prediction"]["outcomes"][name]["mean"] for name in goals)]
        for one in found["pareto"]
    ]
    return f"{setting('Most balanced', found)}\n\nThe Pareto set:\n{table([*found['parameters'], *goals], rows, 6)}"


def ending(trial: Data) -> str:
    values = (
        f"{name} {'>=' if name in trial['at_least'] else '='} {brief(y, 6)}" for name, y in trial["outcomes"].items()
    )
    said = trial["reason"] or ", ".join(values)
    return f"Trial {trial['id']} {trial['state']}" + (f": {said}" if said else ".")


def status(standing: Data) -> str:
    lines = [
        f"Campaign {standing['name']}: method {standing['method']}, adapter {standing['adapter']}",
        f"Database: {standing['database']}",
        "Shots: " + (", ".join(f"{count:,} in {name}" for name, count in standing["datasets"].items()) or "none"),
        "Trials: " + (", ".join(f"{count} {state}" for state, count in standing["trials"].items() if count) or "none"),
    ]
    if standing["model"]:
        lines.append(f"Trained model: {standing['model'][:12]}")
    lines += achievements(standing)
    lines += [
        f"Trial {t['id']} is {t['state']}: {assignments(t['parameters'] | t['context'])}" for t in standing["open"]
    ]
    if standing["trials"]["running"]:
        lines.append("Unless a run is under way, `controlbo run FILE --shots 0` looks for the result.")
    return "\n".join(lines)


def achievements(standing: Data) -> list[str]:
    lines = []
    if standing["success_rate"] is not None:
        lines.append(f"Success rate: {standing['success_rate']:.0%}")
    if "queries" in standing:
        asked = ", ".join(f"{count} of {name}" for name, count in standing["queries"].items())
        lines.append(f"Queries: {asked}, at a cost of {standing['cost']:g}")
    if seen := standing["best_shot"]:
        gave, where = assignments(seen["outcomes"], 6), assignments(seen["parameters"])
        lines.append(f"Best shot seen: trial {seen['trial']}, {gave} at {where}")
    return lines


def trained(report: Data) -> str:
    figures = report["validation"]
    rows = [
        [name, s["error"], s["error_if_nothing_changes"], f"{s['coverage_90']:.0%}"]
        for name, s in figures["states"].items()
    ]
    lines = [
        f"Used {report['shots']:,} shots with {report['events']:,} events, in steps of {brief(report['step'])} s.",
        f"Rollouts of the latest {figures['shots']:,} shots, which training never saw:",
        table(["state", "rms error", "if nothing changes", "inside the 90% interval"], rows, 3),
    ]
    if hazard := figures.get("hazard"):
        thirds = ", ".join(f"{third['predicted']:.0%} / {third['observed']:.0%}" for third in hazard["calibration"])
        lines.append(f"Hazard concordance: {brief(hazard['concordance'], 2) or 'unknown'} (0.5 is chance)")
        lines.append(f"Share without an event, predicted / observed, by thirds: {thirds}")
    return "\n".join(lines)


def _regrets(result: Data, title: str) -> str:
    rows = []
    for name, method in result["methods"].items():
        gap = method.get("paired", {}).get("regret")
        mean = _span(method["regret"], method["intervals"]["regret"], ".3g")
        rows.append(
            [name, method["median_regret"], mean, _span(gap["difference"], gap["interval"], "+.3g") if gap else ""]
        )
    headers = ["method", "median", "mean", f"mean less that of {result['paired_with']}"]
    title = f"Regret after {title}; {len(method['runs'])} seeds, 95% intervals:"
    return f"{title}\n{table(headers, rows, 3)}\nThe optimum: {assignments(result['optimum'], 6)}"


def simulation(result: Data) -> str:
    if "optimum" in result:
        return _regrets(result, f"{result['shots']} simulated queries")

    def cell(value: float | None, ends: Any, key: str, sign: str = "") -> str:
        return "none" if value is None else _span(value, ends, sign + (".0%" if key.endswith("_rate") else ".3g"))

    first = result["methods"][result["paired_with"]]
    labels = {"success_rate": "success", "mean_outcome": "mean", "best_outcome": "best", "feasible_rate": "feasible"}
    keys = [key for key in labels if key in first and not (key == "best_outcome" and "success_rate" in first)]
    rows = []
    for name, method in result["methods"].items():
        gap = method.get("paired", {}).get(keys[0])
        cells = [cell(method[key], method["intervals"][key], key) for key in keys]
        rows.append([name, *cells, cell(gap["difference"], gap["interval"], keys[0], "+") if gap else ""])
    title = f"{result['objective']} over {result['shots']} simulated shots of the adapter {result['adapter']}"
    headers = ["method", *(labels[key] for key in keys), f"{labels[keys[0]]} less that of {result['paired_with']}"]
    return f"{title}; {len(first['runs'])} seeds, 95% intervals:\n{table(headers, rows)}"


def comparison(result: Data) -> str:
    if "optimum" in result:
        return _regrets(result, f"{result['steps']} queries of {result['pool']:,} shots of {result['dataset']}")
    first = result["methods"][result["paired_with"]]
    labels = {"success_rate": "success", "mean_outcome": "mean", "best_outcome": "best", "cumulative_regret": "regret"}
    keys = [key for key in labels if key in first and not (key == "best_outcome" and "success_rate" in first)]
    rows = []
    for name, method in result["methods"].items():
        gap = method.get("paired", {}).get("cumulative_regret")
        cells = [
            _span(method[key], method["intervals"][key], ".0%" if key == "success_rate" else ".3g") for key in keys
        ]
        rows.append([name, *cells, _span(gap["difference"], gap["interval"], "+.3g") if gap else ""])
    title = f"{result['objective']} over {result['steps']} picks from {result['pool']:,} shots of {result['dataset']}"
    headers = ["method", *(labels[key] for key in keys), f"regret less that of {result['paired_with']}"]
    return f"{title}; {len(first['runs'])} seeds, 95% intervals:\n{table(headers, rows)}"
