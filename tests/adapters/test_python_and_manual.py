import json
import subprocess

import pytest

from controlbo import ControlboError
from tests.kit import COMMAND, CONTEXT, RANDOM, SIMPLE


def test_an_exception_is_a_failure_and_a_timeout_is_unknown(lab):
    lab.write("rig.py", "def fire(trial):\n    raise (ValueError if trial.id == 1 else TimeoutError)('no answer')")
    campaign = lab.open(SIMPLE + RANDOM + '[adapter]\nkind = "python"\ntarget = "rig:fire"')
    with pytest.raises(ControlboError, match="trial 2 is unknown: TimeoutError"):
        campaign.run(3)
    assert list(campaign.history()["state"]) == ["failed", "running"]
    assert campaign.history()["state.reason"][0] == "ValueError: no answer (rig.py, line 2)"
    lab.write("rig.py", "class fire:\n    def run(self, trial): 1 / 0\n    def recover(self, trial): return {'y': 7}")
    assert campaign.run(0)[0].outcomes == {"y": 7}


def test_another_package_adds_a_kind_through_an_entry_point(lab, monkeypatch):
    (lab.folder / "site" / "rigs-1.0.dist-info").mkdir(parents=True)
    lab.write("site/rigs-1.0.dist-info/METADATA", "Name: rigs\nVersion: 1.0\n")
    lab.write("site/rigs-1.0.dist-info/entry_points.txt", "[controlbo.adapters]\nlaser = laser_rig:Laser\n")
    source = "class Laser:\n def __init__(self, key): self.y = len(key)\n def run(self, trial): return vars(self)"
    lab.write("site/laser_rig.py", source)
    monkeypatch.syspath_prepend(lab.folder / "site")
    campaign = lab.open(SIMPLE + RANDOM + '[adapter]\nkind = "laser"\nkey = "hunter2"')
    assert campaign.run(1)[0].outcomes == {"y": 7}
    assert "hunter2" not in campaign.sql("SELECT settings FROM trials")["settings"][0]
    lab.edit("key =", "kye =")
    lab.refuses("run", "--shots", 1, saying="kye")


def test_the_manual_adapter_asks_again_until_it_understands(lab):
    lab.write("campaign.toml", SIMPLE + CONTEXT + RANDOM)
    lab.type("warm", "1", "4,200", "nan", ">=4.2, x=6.5", "2", "fail arc in the waveguide", "3")
    run = lab.cli("run", "--shots", 3)
    assert (run.status, "trial 3 is unknown: the input ended" in run.err) == (1, True)
    first, second, third = lab.cli("history", "--json").json()
    assert (first["c"], first["y"], first["y.at_least"], first["x.measured"]) == (1, 4.2, True, 6.5)
    assert (second["state.reason"], third["state"]) == ("arc in the waveguide", "running")


def test_the_manual_adapter_needs_someone_there(lab):
    lab.open(SIMPLE + RANDOM).ask()
    lab.type()
    lab.refuses("run", "--shots", 1, saying="someone at the terminal")


def test_a_flat_result_keeps_its_parts_and_chatter_stays_out_of_the_json(lab):
    body = "os.system('echo child'); print('parent'); return {'y': 1, 'measured': {'x': 2}, 'at_least': ['y']}"
    lab.write("rig.py", f"import os\ndef fire(trial):\n    {body}")
    lab.write("campaign.toml", SIMPLE + RANDOM + '[adapter]\nkind = "python"\ntarget = "rig:fire"')
    run = subprocess.run([*COMMAND, "run", lab.file, "--shots", "1", "--json"], capture_output=True, text=True)
    [trial] = json.loads(run.stdout)
    assert (trial["outcomes"], trial["measured"], trial["at_least"]) == ({"y": 1}, {"x": 2}, ["y"])
    assert all(words in run.stderr for words in ("child\n", "parent\n", "y >= 1"))
