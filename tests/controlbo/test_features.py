"""Every pair of features works together, or is refused with its reason. The manual's table says which."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from botorch.acquisition import UpperConfidenceBound
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import SingleTaskGP
from torch import ones

from controlbo import Campaign, ControlboWarning, InputError
from controlbo.kinds import KINDS, bayesian
from controlbo.kinds.features import CONFLICTS, FEATURES, KEYS
from tests.kit import ROOT

GRID = pd.DataFrame([(a / 8, b / 8, s) for a in range(9) for b in range(9) for s in (0, 1)], columns=["a", "b", "s"])
GRID = GRID.assign(extra=0.5, part="q")
START = {"a": 0.5, "b": 0.5, "s": 1, "extra": 0.5, "part": "q"}
COLUMNS = {name: KINDS[name] for name in ("gp", "multiscale", "random", "bilbo", "qmamba")} | {"your own": bayesian.Own}
REFUSED = {frozenset(pair): reason for pair, reason in CONFLICTS.items()}
REFUSED |= {frozenset(("critical", "fidelity")): "a safe search takes small steps"}
REFUSED |= {frozenset(("critical", "when")): "no small step leads to a new parameter"}
REFUSED |= {frozenset(("hold", "target")): "it follows one peak"}  # beside y, the target is a second goal here
PLAYED = [name for name in FEATURES if name != "live"]  # which needs a trained model, and is met in tests/inside
NO_STEP_LEFT = {"critical", "candidates", "repeats"}  # on so coarse a grid, only a repeat is safe
KINDS_OF_PART = pd.DataFrame({"kind": ["p", "q", "r"], "size": [1.0, 2.0, 4.0]})


def plant(setting):
    """Its goal peaks at a = 0.75, which lies past every limit that a feature sets."""
    a, b = setting["a"], setting["b"]
    gain = 1 - (a - 0.75) ** 2 - (b - 0.5) ** 2 - 0.05 * (1 - setting.get("s", 1))
    size = np.sin(np.pi * b) ** 2 / 2  # which suits a b that is periodic
    return {"size": size, "y": gain, "reading": gain / 2, "other": -((a - 0.7) ** 2), "heat": a, "spill": a, "loss": a}


def model(X, Y, Y_var):
    return SingleTaskGP(X, Y, Y_var)


def acquisition(model, X_baseline, X_pending):
    return UpperConfidenceBound(model, 0.1, ScalarizedPosteriorTransform(ones(model.num_outputs).double()))


def declared(features, method):
    a, b = ({"low": 0, "high": 1} for _ in range(2))
    tables = {"parameters": {"a": a, "b": b}, "outcomes": {"y": {"goal": "maximize"}}, "method": dict(method)}
    y, outcomes = tables["outcomes"]["y"], tables["outcomes"]
    # A formula takes its ceiling as min().
    ceiling = outcomes.setdefault("reading", {}) if "formula" in features else y
    changes = {
        "several goals": (outcomes, {"other": "maximize"}),
        "target": (outcomes, {"size": {"target": 0.5}}),
        "weight": (outcomes, {"other": "maximize"}),
        "map": (tables["method"], {"aim": "map"}),
        "hold": (tables["method"], {"aim": "hold"}),
        "constraints": (outcomes, {"heat": {"at_most": 0.6}}),
        "risk": (outcomes, {"spill": {"at_most": 0.6, "risk": 0.1}}),
        "critical": (outcomes, {"loss": {"at_most": 0.6, "critical": True}}),
        "ceiling": (ceiling, {"ceiling": 0.495 if "formula" in features else 0.99}),
        "formula": (y, {"formula": "2 * reading"}),
        "max_change": (a, {"max_change": 0.26}),
        "limits": (tables, {"limits": ["a + b <= 1.1"]}),
        "nonlinear limits": (tables, {"limits": ["a * b <= 0.3 or a > 2", *["a + b <= 1.1"] * ("limits" in features)]}),
        "when": (tables["parameters"], {"extra": {"low": 0, "high": 1, "when": "b >= 0.5"}}),
        "periodic": (b, {"periodic": True}),
        "descriptors": (tables["parameters"], {"part": {"descriptors": KINDS_OF_PART}}),
        "context": (tables, {"context": {"c": (0, 1)}}),
        "fidelity": (tables["parameters"], {"s": {"choices": [0, 1], "target": 1, "cost": [1, 5]}}),
        "candidates": (tables["method"], {"candidates": GRID}),
        "repeats": (tables["method"], {"repeats": False}),
        "model": (tables["method"], {"model": model}),
        "acquisition": (tables["method"], {"acquisition": acquisition}),
    }
    for table, change in (changes[name] for name in features if name != "start"):
        table.update(change)
    for name, parameter in tables["parameters"].items() if {"start", "critical"} & set(features) else ():
        parameter["start"] = START[name]
    for name in {"y", "other", "size"} & outcomes.keys() if "weight" in features else ():
        outcomes[name] = {"goal": "maximize"} if name == "other" else outcomes[name]
        outcomes[name]["weight"] = 1
    return tables


def play(features, method):
    campaign = Campaign(**declared(features, method))
    problem = campaign.problem
    context = {"c": 0.5} if problem.context else {}
    assert all(FEATURES[name](problem) for name in features if name != "several goals" or "weight" not in features)

    def outcomes(setting):
        return {name: value for name, value in plant(setting).items() if name in problem.wanted}

    past = GRID.query("s == 1 and a * 4 % 1 == 0 and b * 4 % 1 == 0 and (a != 0.5 or b != 0.5)")[[*problem.parameters]]
    campaign.import_files(pd.DataFrame([row | context | outcomes(row) for row in past.to_dict("records")]))
    if not problem.start:
        campaign.moved({name: START[name] for name in problem.parameters})
    campaign.tell(first := campaign.ask(context), outcomes(first.parameters))
    for trial in (batch := campaign.ask_many(2, context)):
        campaign.tell(trial, outcomes(trial.parameters))
    return past, pd.DataFrame([trial.parameters for trial in (first, *batch)]), campaign.best(context)


def meet(*pair):
    """Two aims cannot even be declared together."""
    return frozenset(pair) not in REFUSED and {*pair} != {"map", "hold"}


def covering_groups(size=4):
    """Gives each refused pair, and then groups of features in which every other pair meets at least once."""
    left = [frozenset(pair) for pair in combinations(PLAYED, 2) if meet(*pair)]
    yield from (tuple(sorted(pair)) for pair in REFUSED)
    while left:
        group = sorted(left[0])
        for _ in range(size - 2):
            free = [name for name in PLAYED if name not in group and all(meet(name, one) for one in group)]
            free = [name for name in free if not {*group, name} >= NO_STEP_LEFT]
            group.append(max(free, key=lambda name: sum({name, one} in left for one in group)))
        left = [pair for pair in left if not pair <= {*group}]
        yield tuple(name for name in PLAYED if name in group)


@pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning", "ignore:::botorch")
@pytest.mark.parametrize(
    ("features", "method"),
    [
        *(pytest.param(group, {}, id="+".join(group)) for group in covering_groups()),
        *(
            pytest.param((name,), {"kind": "multiscale", "prior": lambda shots: plant(shots)["y"]}, id=f"{name}+prior")
            for name in PLAYED
        ),
    ],
)
def test_a_pair_of_features_works_or_is_refused(features, method):
    if reason := REFUSED.get(frozenset(features)) or (method and bayesian.Multiscale.refuses.get(features[0])):
        with pytest.raises(InputError, match=reason):
            Campaign(**declared(features, method))
        return
    past, shots, best = play(features, method)
    settings = pd.concat([shots, pd.DataFrame([best.parameters])])
    limited = {"constraints", "risk", "critical"} & set(features)
    assert best.parameters["a"] <= 0.61 if limited else best.parameters["a"] > 0.45
    assert plant(best.parameters)["y"] > 0.9
    holds = {
        "several goals": lambda: best.pareto or "weight" in features,
        "critical": lambda: shots["a"].max() <= 0.6,
        "ceiling": lambda: (
            best.prediction["outcomes"]["reading"]["high"] <= 0.495
            if "formula" in features
            else best.prediction["outcomes"]["y"]["high"] <= 0.99
        ),
        "start": lambda: shots.loc[0, ["a", "b"]].tolist() == [0.5, 0.5],
        "max_change": lambda: np.abs(np.diff([0.5, *shots["a"]])).max() <= 0.26 + 1e-9,
        "limits": lambda: (settings["a"] + settings["b"]).max() <= 1.1 + 1e-9,
        "target": lambda: abs(best.parameters["b"] - 0.5) < 0.15,
        "weight": lambda: not best.pareto,
        "nonlinear limits": lambda: (settings["a"] * settings["b"]).max() <= 0.3 + 1e-9,
        "when": lambda: (settings.reindex(columns=["extra"])["extra"].notna() == (settings["b"] >= 0.5)).all(),
        "context": lambda: best.context == {"c": 0.5},
        "fidelity": lambda: best.parameters["s"] == 1,
        "candidates": lambda: (settings[["a", "b"]] * 8 % 1 == 0).all(axis=None),
        "repeats": lambda: not pd.concat([past, shots]).duplicated().any(),
    }
    assert [name for name in features if name in holds and not holds[name]()] == []


BILEVEL = {
    "parameters": {"a": {"low": 0, "high": 1, "level": "upper"}, "b": {"low": 0, "high": 1, "level": "lower"}},
    "outcomes": {"y": {"goal": "maximize", "level": "upper"}, "z": {"goal": "maximize", "level": "lower"}},
}


@pytest.mark.parametrize(
    ("tables", "unused"),
    [
        (BILEVEL | {"method": {"aim": "every_shot", "without": ["drift"], "prior": plant}}, "aim, without, prior"),
        (declared((), {"dynamics": {"states": ["ip"], "actuators": ["a"]}, "confidence": 3}), "dynamics, confidence"),
        (
            declared(
                (),
                {"kind": "multiscale", "prior": lambda s: s["a"], "dynamics": {"states": ["ip"], "actuators": ["a"]}},
            ),
            "dynamics beside a prior",
        ),
    ],
)
def test_no_key_is_ignored_in_silence(tables, unused):
    with pytest.warns(ControlboWarning, match=rf"makes no use of \[method\] {unused}"):
        Campaign(**tables).ask()


def test_a_bilevel_campaign_takes_no_risk():
    outcomes = BILEVEL["outcomes"] | {"heat": {"at_most": 1, "risk": 0.1, "level": "upper"}}
    with pytest.raises(InputError, match="'bilbo' takes no risk"):
        Campaign(**BILEVEL | {"outcomes": outcomes})


def test_the_manual_has_the_table():
    def cell(kind, name):
        if name in KEYS:
            return "yes" if name in kind.keys else "unused"
        return "no" if name in kind.refuses or (name == "critical" and not kind.keeps_critical) else "yes"

    rows = [f"| {name} | {' | '.join(cell(kind, name) for kind in COLUMNS.values())} |" for name in (*FEATURES, *KEYS)]
    assert "\n".join(rows) in (ROOT / "docs/reference/methods.md").read_text().replace("`", "")
