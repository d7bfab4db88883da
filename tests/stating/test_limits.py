"""Limits of any shape hold in every proposal. Python's own arithmetic is the reference."""

import numpy as np
import pandas as pd
import pytest

from controlbo import Campaign, InputError

pytestmark = pytest.mark.filterwarnings("ignore::controlbo.ControlboWarning")
GASES = ["H", "D", "He"]
PARAMETERS = {
    "a": {"low": 0, "high": 1},
    "b": {"low": 0, "high": 1},
    "c": {"low": -1, "high": 1},
    "n": {"low": 0, "high": 6, "step": 1},
    "gas": {"choices": GASES},
    "hours": {"low": 1, "high": 9, "when": "gas != 'H'"},
}
HOME = {"a": 0.5, "b": 0.5, "c": 0.0, "n": 2, "gas": "H"}


def count(*values):
    return sum(value != 0 for value in values)


def comparison(rng):
    """Gives a text, and the same as a function of a setting with the context `room`."""
    x, y = rng.choice(["a", "b", "c", "n"], 2, replace=False)
    k, most, gas = round(rng.uniform(0.2, 0.9), 2), int(rng.integers(2, 4)), str(rng.choice(GASES))
    return [
        (f"{x} * {y} <= {k}", lambda s: s[x] * s[y] <= k + 1e-9),
        (f"{x} ** 2 + {y} ** 2 > {k}", lambda s: s[x] ** 2 + s[y] ** 2 > k),
        (f"sqrt(a + b) <= {k} + room", lambda s: (s["a"] + s["b"]) ** 0.5 <= k + s["room"] + 1e-9),
        (f"count(a, b, c, n) <= {most}", lambda s: count(s["a"], s["b"], s["c"], s["n"]) <= most),
        (f"{x} * {y} == 0", lambda s: s[x] * s[y] == 0),
        ("a + b == 1", lambda s: abs(s["a"] + s["b"] - 1) < 1e-8),
        (f"gas != '{gas}'", lambda s: s["gas"] != gas),
        (f"gas in ('H', '{gas}')", lambda s: s["gas"] in ("H", gas)),
        ("not hours * a > 2", lambda s: s.get("hours", 0) * s["a"] <= 2 + 1e-9),
        ("a + hours <= 4", lambda s: s["a"] + s.get("hours", 0) <= 4 + 1e-9),
    ][rng.integers(10)]


def rule(rng, depth=2):
    if not depth or rng.random() < 0.4:
        return comparison(rng)
    (one, first), (other, second) = rule(rng, depth - 1), rule(rng, depth - 1)
    if rng.random() < 0.7:
        return f"({one} or {other})", lambda s: first(s) or second(s)
    return f"({one} and {other})", lambda s: first(s) and second(s)


def gain(setting):
    return {"y": setting["a"] + setting["b"] + setting["c"] + setting["n"] / 6 + setting.get("hours", 0) / 9}


def proposals(seed):
    """Gives each setting that a campaign under random rules offers, after checking it."""
    rng, context = np.random.default_rng(seed), {"room": 0.5}
    rules = []
    while len(rules) < 3:
        rules += [own] if (own := rule(rng))[1](HOME | context) else []
    method = [{}, {"aim": "every_shot"}, {"aim": "map"}, {"kind": "random"}, {}][seed % 5]
    if seed % 5 == 4:
        rows = {
            name: rng.choice(own.get("choices") or np.linspace(own["low"], own["high"], 3), 400)
            for name, own in PARAMETERS.items()
        }
        method = {"candidates": pd.concat([pd.DataFrame(rows), pd.DataFrame([HOME])])}
    moves = []

    class Machine:
        simulated = True

        def observe(self):
            return context

        def run(self, trial):
            return gain(trial.parameters)

        def apply(self, parameters):
            moves.append(parameters)

    campaign = Campaign(
        parameters=PARAMETERS | ({"a": PARAMETERS["a"] | {"max_change": 0.3}} if seed % 5 < 2 else {}),
        context={"room": (0, 1)},
        outcomes={"y": "maximize"},
        limits=[text for text, _ in rules],
        method=method,
        adapter={"kind": "python", "target": Machine, "simulated": True},
        seed=seed,
    )
    campaign.moved(HOME)
    found = [trial.parameters for trial in campaign.run(9)]
    sheet = campaign.ask_table(2, context)
    campaign.tell_many(sheet.assign(y=1.0))
    found += [row.dropna().to_dict() for _, row in sheet[list(PARAMETERS)].iterrows()]
    found.append(campaign.best(context).parameters)
    try:
        campaign.apply(HOME)
    except InputError as error:
        assert "No way there" in str(error)
    for setting in found + moves:
        assert ("hours" in setting) == (setting["gas"] != "H"), setting
        assert [text for text, holds in rules if not holds(setting | context)] == [], setting
    return found + moves


@pytest.mark.parametrize("seed", range(10))
def test_no_proposal_breaks_a_random_rule(seed):
    assert len(proposals(seed)) >= 12


def campaign(*limits, **more):
    return Campaign(parameters=PARAMETERS | more, outcomes={"y": "maximize"}, limits=list(limits))


def test_the_search_ends_on_a_curved_limit():
    own = Campaign(
        parameters={"volts": (1, 30), "amps": (1, 20)}, outcomes={"y": "maximize"}, limits=["volts * amps <= 150"]
    )
    best = own.optimize(lambda s: -((s["volts"] - 20) ** 2) - (s["amps"] - 20) ** 2, shots=14).parameters
    assert 149 < best["volts"] * best["amps"] <= 150
    assert best["volts"] == pytest.approx(150**0.5, abs=1.5)


@pytest.mark.parametrize(
    ("limit", "holds"),
    [
        ("a * b == 0.3", lambda s: abs(s["a"] * s["b"] - 0.3) < 1e-9),
        ("0.29999 <= a * b <= 0.3", lambda s: 0.29999 <= s["a"] * s["b"] <= 0.3),
        ("a + b + c == 1 and count(a, b, c) == 2", lambda s: count(s["a"], s["b"], s["c"]) == 2),
        ("(a - 0.4) ** 2 + (b - 0.7) ** 2 + c ** 2 <= 1e-4", lambda s: abs(s["a"] - 0.4) <= 0.01),
        ("gas == 'He' and n * n == 25", lambda s: (s["gas"], s["n"]) == ("He", 5)),
    ],
)
def test_thin_regions_are_found(limit, holds):
    assert all(holds(trial.parameters) for trial in campaign(limit).ask_many(3))


def test_a_fixed_value_keeps_the_rules_and_brings_its_condition():
    own = campaign("gas != 'He' or a <= 0.2")
    assert own.ask(fix={"a": 0.9, "hours": 3}).parameters["gas"] == "D"
    with pytest.raises(InputError, match="breaks the limit gas != 'He' or a <= 0"):
        own.ask(fix={"a": 0.9, "gas": "He"})
    with pytest.raises(InputError, match="hours exists only when gas != 'H'"):
        own.ask(fix={"hours": 3, "gas": "H"})


def test_rules_that_leave_nothing_are_named_without_the_others():
    with pytest.raises(InputError, match="too few do to be found") as error:
        campaign("c * n <= 3", "a * b >= 0.5", "a + b <= 1").ask()
    assert [text in str(error.value) for text in ("c * n", "a * b", "a + b")] == [False, True, True]


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("gas != 'he'", "'he' is not a choice of gas. Did you mean 'He'"),
        ("gas < 'He'", "have no order"),
        ("gas * 2 <= 3", "gas is a category"),
        ("a == 'H'", "is text"),
        ("a * b", "is not true or false"),
        ("y <= 3", "'y' is not a known name"),
        ("1 <= 2", "does not depend on any parameter"),
        ("max(a) <= 1", "min, max and count of several"),
    ],
)
def test_a_slip_in_a_limit_is_refused(limit, cause):
    with pytest.raises(InputError, match=cause):
        campaign(limit)


def test_a_limit_without_a_value_does_not_hold():
    assert all(trial.parameters["c"] > 0 for trial in campaign("log(c) <= 5").ask_many(4))


def test_filters_and_formulas_have_the_grammar_of_limits():
    outcomes = {"y": {}, "net": {"goal": "maximize", "formula": "y - count(a, b) - 10 * (a > 0.5 and b > 0.5)"}}
    own = Campaign(parameters={"a": (0, 1), "b": (0, 1)}, outcomes=outcomes)
    own.import_files(pd.DataFrame({"a": [0, 0.4, 1], "b": [0, 0, 1], "y": [5, 5, 5]}))
    assert own.history()["net"].tolist() == [5, 4, -7]
    assert own.history(where="count(a, b) == 1 or sqrt(a) ** 3 >= 1")["a"].tolist() == [0.4, 1]


@pytest.mark.parametrize("limit", ["(a + b - c) / 2 == 0", "room * (a + b - c) == 0"])
def test_rounding_is_judged_by_the_terms_inside_a_product(limit):
    own = Campaign(
        parameters=dict.fromkeys("abc", (0, 1)), context={"room": (1, 2)}, outcomes={"y": "maximize"}, limits=[limit]
    )
    for setting in (trial.parameters for trial in own.ask_many(5, {"room": 1.5})):
        assert setting["a"] + setting["b"] == pytest.approx(setting["c"])


def test_a_max_binds_the_parameters_that_are_there():
    own = campaign("max(n, hours) <= 3")
    assert [own.verdict(HOME | {"n": n}).passed for n in (3, 4)] == [True, False]


def test_nested_comparisons_are_each_worked_out_once():
    assert campaign("(" * 60 + "a > 0.5" + ") > 0.5" * 60).ask().parameters["a"] > 0.5
