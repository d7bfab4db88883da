"""A user's class or program that says where the machine is."""

import json
import sys

import pytest

from adapters.live.command import CommandSettings
from adapters.live.python import PythonSettings
from adapters.protocols import Readable, Settable, Setup
from controlbo import ControlboError
from experiments_db.vocabulary.problem import Problem

PROBLEM = Problem(parameters={"x": {"low": 0.0, "high": 9.0}, "gas": {"choices": ["H", 2]}})


def python(folder, reply):
    method = f"def setting(self): return {reply}" if reply else "setting = {'x': 1}"
    (folder / f"{folder.name}.py").write_text(f"class Rig:\n    def run(self, trial): pass\n    {method}")
    return PythonSettings(target=f"{folder.name}:Rig").build(Setup(PROBLEM, "test", 0, folder, list, None))


def command(folder, reply):
    program = [sys.executable, "-S", "-c", f"import json; print(json.dumps({reply}))"] if reply else None
    return CommandSettings(run=["true"], setting=program).build(Setup(PROBLEM, "test", 0, folder, list, None))


@pytest.fixture(params=[python, command])
def replying(request, tmp_path):
    return lambda reply: request.param(tmp_path, reply)


def test_an_adapter_is_readable_only_if_it_is_given_a_way(replying):
    assert not isinstance(replying(None), Readable | Settable)


def test_a_setting_is_spelled_as_declared_and_may_be_out_of_bounds(replying):
    adapter = replying(json.dumps({"x": "12.5", "gas": "2"}))
    assert (isinstance(adapter, Readable), isinstance(adapter, Settable)) == (True, False)
    assert adapter.setting() == {"x": 12.5, "gas": 2}


@pytest.mark.parametrize(
    ("reply", "saying"),
    [
        ("{'z': 1}", "'z', which is not a parameter"),
        ("{'x': float('nan')}", "x = nan. It must be a finite number"),
        ("{'gas': None}", "gas = None"),
        ("{'failed': 'no link'}", "failed: no link"),
        ("[1]", r"\[1\]"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_reply_that_is_no_setting_is_refused(replying, reply, saying):
    with pytest.raises(ControlboError, match=saying):
        replying(reply).setting()
