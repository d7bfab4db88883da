"""The README and each tutorial work as written, from an empty folder, and end where they say."""

import re
import runpy
import shlex
import shutil

import numpy as np
import openpyxl
import pytest

from tests.docs.pages import DOCS, README, blocks
from tests.kit import ROOT, edited

TUTORIALS = DOCS / "tutorials"


def script(lab, text):
    """Runs some Python as a file, and gives its names."""
    return runpy.run_path(str(lab.write("example.py", text)))


def copy_examples(lab, *names):
    for name in names:
        shutil.copy(DOCS / "examples" / name, lab.folder)


@pytest.fixture
def shell(lab, monkeypatch):
    """Runs lines of `controlbo` and `python`, which must succeed. Gives what each command has printed."""

    def run_lines(text):
        said = {}
        for line in text.splitlines():
            command, output = re.fullmatch(r"(.*?)(?: > ([\w.]+))?", line).groups()
            program, *arguments = shlex.split(command, comments=True)
            if program == "python":
                monkeypatch.setattr("sys.argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
                continue
            assert program == "controlbo", line
            run = lab.command(*arguments)
            assert run.status == 0, (line, run.err)
            said[shlex.join(arguments)] = run.err + run.out
            if output:
                lab.write(output, run.out)
        return said

    return run_lines


def assert_shown(page, *said):
    """Each line of output on the page has been printed, with any numbers."""
    printed = "\n".join(text for commands in said for text in commands.values())
    for line in "".join(blocks(page, "text")).splitlines():
        words = re.split(r"-?\d[\d.]*", line.replace("...", ""))
        assert re.search(".*".join(re.escape(word.strip()) for word in words if word.strip()), printed), line


def test_the_readme(lab, shell):
    make, own_table = blocks(README, "sh")
    targets = [shlex.split(line, comments=True)[1] for line in make.splitlines()]
    assert targets == ["demo", "test"]
    assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for target in targets)

    campaign = script(lab, blocks(README, "python")[0])["campaign"]
    assert campaign.best().parameters == {"power": pytest.approx(2, abs=0.1), "gas": "D"}

    lab.write("shots.csv", "power,gas,gain\n1,H,1.1\n2,H,1.9\n3,H,1.5\n1,D,2.2\n2,D,3.8\n3,D,3.1\n")
    said = shell(edited(own_table, "pip install .\n", ""))["ask rig.toml"]
    assert "gas = D" in said
    assert "Expected gain" in said


def test_the_notebook(lab):
    names = script(lab, "".join(blocks(TUTORIALS / "notebook.md", "python")))
    near = {"power": pytest.approx(2.45, abs=0.1), "pressure": pytest.approx(5, abs=0.5), "gas": "D"}
    assert names["best"].parameters == near
    assert "<img" in names["plots"]._repr_html_()
    assert (lab.folder / "map.png").exists()
    with names["campaign"] as campaign:
        assert campaign.predict({"power": 2.8, "pressure": 5, "gas": "D"})["feasible"] < 0.05
    assert len(lab.open(name="rig.toml").history()) == len(names["shots"]) == 16


def test_the_bench(lab, shell):
    page = TUTORIALS / "bench.md"
    draft, ask, *rest = blocks(page, "sh")
    lab.write("past.csv", blocks(page, "csv")[0])
    shell(draft)
    assert list(lab.open(name="coupling.toml").problem.parameters) == ["temperature", "loading", "solvent"]
    lab.write("coupling.toml", blocks(page, "toml")[0])
    asked = shell(ask)

    book = openpyxl.load_workbook("batch.xlsx")
    [column] = [cells[1:] for cells in book.active.columns if cells[0].value == "yield"]
    for cell, value in zip(column, [76, 68, 74, "skipped"], strict=True):
        cell.value = value
    book.save("batch.xlsx")

    assert_shown(page, asked, shell("".join(rest)))
    assert lab.open(name="coupling.toml").shot("JD-009").values["yield"] == 63
    assert (lab.folder / "report.html").exists()
    assert {path.suffix for path in lab.folder.glob("coupling.*")} >= {".toml", ".db", ".journal"}


def test_the_run_day(lab, shell):
    page = TUTORIALS / "run-day.md"
    copy_examples(lab, "machine.py")
    lab.write("day.toml", edited(blocks(page, "toml")[0], "[adapter]", "effort = 0.35\nwidth = 24\n[adapter]"))
    said = shell(edited("".join(blocks(page, "sh")), "--seeds 2", "--seeds 1"))
    assert "can be trusted to rank settings by time_to_tearing" in said["train day.toml"]
    assert "New since the last training: 2 shots" in said["train day.toml --update"]
    assert "pech through time" in said["ask day.toml"]
    assert_shown(page, said)
    assert 'id="waveforms"' in (lab.folder / "report.html").read_text()
    assert "could not be made" not in (lab.folder / "report.html").read_text()

    # The timing comes from the signals alone. The truth is that of the machine itself.
    campaign, signals = lab.open(name="day.toml"), runpy.run_path("machine.py")["signals"]
    best, rng = campaign.best(), np.random.default_rng(0)
    shots = [signals(campaign.problem.waveform_points(best.parameters), rng) for _ in range(200)]
    torn = np.mean([shot.query("0.3 < time < 3")["n1rms"].max() > 12 for shot in shots])
    assert torn < 0.25
    assert best.prediction["risk"]["time_to_tearing"]["share"] == pytest.approx(torn, abs=0.1)
    assert np.median([shot["beta"][45] for shot in shots]) > 2.2  # without ECH, that risk allows only 1.5


def test_the_batch_process(lab, shell, monkeypatch):
    page, example = TUTORIALS / "batch-process.md", (DOCS / "examples/culture.toml").read_text()
    assert blocks(page, "toml")[0] in example
    copy_examples(lab, "culture.py")
    lab.write("culture.toml", example + "effort = 0.3\nwidth = 32\n")
    learn, ask_best = blocks(page, "sh")
    said = shell(learn)
    assert "in steps of 6 h" in said["train culture.toml"]
    assert "can be trusted to rank settings by titre_end" in said["train culture.toml"]
    monkeypatch.syspath_prepend(lab.folder)
    script(lab, edited(blocks(page, "python")[0], "range(5)", "range(2)"))
    assert_shown(page, said, shell(ask_best))

    campaign = lab.open(name="culture.toml")
    best, old = campaign.best(), campaign.history("history")
    titre = runpy.run_path("culture.py")["batch"](best.waveforms["feed"], seed=0)["titre"].iloc[-1]
    assert titre > old["titre_end"][old["peak_lactate"] <= 3].quantile(0.75)
    assert titre == pytest.approx(best.prediction["outcomes"]["titre_end"]["mean"], rel=0.15)


def test_the_accelerator(lab, shell):
    page = TUTORIALS / "accelerator.md"
    line, hold, optics = blocks(page, "toml")
    tune, move, follow, calibrate = blocks(page, "sh")
    lab.write("line.py", blocks(page, "python")[0])
    campaign = lab.open(line, name="line.toml")
    tuned = shell(tune + move)
    first, *_, last = campaign.history()["intensity"]
    assert (first, last > 95, campaign.status()["violations"]) == (pytest.approx(50, abs=3), True, [])

    lab.write("line.toml", line + hold)
    held = shell(follow)
    shots = campaign.history()
    assert shots["intensity"].tail(10).mean() > 95
    assert shots["kick"].iloc[-1] == pytest.approx(0.15 + 0.005 * (len(shots) - 20), abs=0.06)
    assert campaign.status()["violations"] == []

    copy_examples(lab, "cheetah_line.py")
    campaign = lab.open(optics, name="optics.toml")
    assert_shown(page, tuned, held, shell(calibrate))
    readings = runpy.run_path("cheetah_line.py")["Machine"]().run(campaign.best({"aim": 500}))
    assert readings == pytest.approx({"position": 500, "size": 150}, abs=10)
