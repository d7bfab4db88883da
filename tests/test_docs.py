"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil

import numpy as np
import pytest

from tests.kit import ROOT, edited

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BILBO = ROOT / "docs/bilbo.md"  # its example has a test of its own
WITH_PYTHON = [page for page in PAGES if "\n```python\n" in page.read_text() and page != BILBO]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert found, f"{page.name} has no block of {language}"
    return found


@pytest.fixture
def quick_start(lab):
    lab.write("campaign.toml", blocks(PAGES[0], "toml")[0])
    lab.write("shots.csv", "power,gas,gain\n1,H,1.1\n2,H,1.9\n3,H,1.5\n1,D,2.2\n2,D,3.8\n3,D,3.1\n")
    return lab


def test_the_commands_of_the_readme_and_the_history_page(quick_start):
    text = "".join(block for page in (PAGES[0], ROOT / "docs/history.md") for block in blocks(page, "sh"))
    lines = [line.split("#")[0].strip() for line in text.splitlines() if line.startswith("controlbo")]
    quick_start.cli("import", "shots.csv")
    runs = {line: quick_start.command(*shlex.split(line, comments=True)[1:]) for line in lines}
    assert {line: run.err for line, run in runs.items() if run.status} == {}
    assert "gas = D" in runs["controlbo ask rig.toml"].out


@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda page: page.name)
def test_the_python_examples(quick_start, page):
    for block in blocks(page, "python"):
        runpy.run_path(str(quick_start.write("example.py", block)))


def test_the_tutorial(lab):
    page = ROOT / "docs/tutorial.md"
    lab.write("runs.csv", blocks(page, "csv")[0])
    runs = [lab.command(*shlex.split(line)[1:]) for block in blocks(page, "sh") for line in block.splitlines()]
    assert [run.err for run in runs if run.status] == []
    assert "Expected gain" in runs[2].out
    assert (lab.folder / "report.html").exists()


def test_the_bench_page_and_moving_in(lab):
    page = ROOT / "docs/bench.md"
    lab.write("coupling.toml", blocks(page, "toml")[0])
    shutil.copy(ROOT / "tests/samples/xopt.yaml", lab.folder)
    lines = "".join(blocks(page, "sh") + blocks(ROOT / "docs/moving-in.md", "sh")).splitlines()
    assert [run.err for line in lines if (run := lab.command(*shlex.split(line)[1:])).status] == []
    assert lab.open(name="coupling.toml").shot("JD-001").values["yield"] == 63


def test_the_run_day(lab, monkeypatch):
    page = ROOT / "docs/run-day.md"
    lab.write("machine.py", (ROOT / "docs/examples/machine.py").read_text())
    lab.write("day.toml", edited(blocks(page, "toml")[0], "[adapter]", "effort = 0.35\nwidth = 24\n[adapter]"))
    said = {}
    for line in "".join(blocks(page, "sh")).replace("--seeds 2", "--seeds 1").splitlines():
        command, _, output = line.partition(" > ")
        program, *arguments = shlex.split(command)
        if program == "python":
            monkeypatch.setattr("sys.argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
            continue
        run = said[command] = lab.command(*arguments)
        assert run.status == 0, run.err
        lab.write(output or "output.txt", run.out)
    assert "can be trusted to rank settings by time_to_tearing" in said["controlbo train day.toml"].out
    assert "New since the last training: 2 shots" in said["controlbo train day.toml --update"].out
    assert "pech through time" in said["controlbo ask day.toml"].out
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


def test_the_batch_process(lab, monkeypatch):
    page, example = ROOT / "docs/batch-process.md", (ROOT / "docs/examples/culture.toml").read_text()
    assert blocks(page, "toml")[0] in example
    lab.write("culture.toml", example + "effort = 0.3\nwidth = 32\n")
    culture = runpy.run_path(
        str(lab.write("culture.py", (ROOT / "docs/examples/culture.py").read_text())), None, "__main__"
    )
    said = [lab.command(*shlex.split(line)[1:]) for line in blocks(page, "sh")[0].splitlines()[1:]]
    assert [run.err for run in said if run.status] == []
    assert "in steps of 6 h" in said[1].out
    assert "can be trusted to rank settings by titre_end" in said[1].out
    monkeypatch.syspath_prepend(lab.folder)
    best = runpy.run_path(str(lab.write("rounds.py", edited(blocks(page, "py")[0], "range(5)", "range(2)"))))["best"]
    log, old = culture["batch"](best.waveforms["feed"], seed=0), lab.open(name="culture.toml").history("history")
    assert log["titre"].iloc[-1] > old["titre_end"][old["peak_lactate"] <= 3].quantile(0.75)
    assert log["titre"].iloc[-1] == pytest.approx(best.prediction["outcomes"]["titre_end"]["mean"], rel=0.15)

    page = ROOT / "docs/inside-a-shot.md"
    assert runpy.run_path(str(lab.write("inside.py", blocks(page, "py")[0])))["trial"].state == "running"
    lab.write("culture.toml", (lab.folder / "culture.toml").read_text() + blocks(page, "toml")[0])
    assert lab.command("run", "culture.toml", "--shots", 1).status == 0
    assert lab.open(name="culture.toml").trial(8).interventions


def test_the_bilevel_example_ends_where_its_comment_says(lab):
    lab.write("example.py", blocks(BILBO, "python")[0])
    runpy.run_path("example.py")
    assert lab.open(name="pricing.toml").best().parameters == pytest.approx({"price": 6, "bought": 4}, abs=0.2)


def test_the_campaign_files_of_the_page_on_policies(lab):
    for block in blocks(ROOT / "docs/qmamba.md", "toml"):
        assert lab.open(block).status()["method"] == "qmamba"


def test_the_example_prior_steers_the_readmes_campaign(quick_start):
    quick_start.write("physics.py", blocks(ROOT / "docs/physics.md", "python")[0])
    text = quick_start.file.read_text() + '[method]\nkind = "multiscale"\nprior = "physics:gain"'
    assert quick_start.open(text).ask().parameters == {"power": pytest.approx(2, abs=0.5), "gas": "D"}


def test_the_page_on_physics_ends_where_it_says(lab):
    page = ROOT / "docs/physics.md"
    lab.write("cheetah_line.py", (ROOT / "docs/examples/cheetah_line.py").read_text())
    campaign = lab.open("".join(blocks(page, "toml")[:2]), name="line.toml")
    runs = [lab.command(*shlex.split(line)[1:]) for line in blocks(page, "sh")[0].splitlines()]
    assert [run.err for run in runs if run.status] == []
    assert "q1_offset" in runs[1].out
    readings = runpy.run_path("cheetah_line.py")["Machine"]().run(campaign.best({"aim": 500}))
    assert readings == pytest.approx({"position": 500, "size": 150}, abs=10)


def test_the_page_on_driving_connects_a_machine(quick_start):
    page = ROOT / "docs/live.md"
    quick_start.write("rig.py", blocks(page, "python")[0])
    campaign = quick_start.open(quick_start.file.read_text() + blocks(page, "toml")[0])
    assert [quick_start.command(*line.split()[1:]).status for line in blocks(page, "sh")[0].splitlines()] == [0, 0]
    assert list(campaign.history()["state"]) == ["completed"] * 5


def test_the_page_on_tuning_ends_where_it_says(lab):
    page = ROOT / "docs/safe-tuning.md"
    lab.write("line.py", blocks(page, "python")[0])
    campaign = lab.open(blocks(page, "toml")[0], name="line.toml")
    runs = [lab.command(*shlex.split(line)[1:]) for line in blocks(page, "sh")[0].splitlines()]
    assert [run.err for run in runs if run.status] == []
    assert "The machine is at the best setting" in runs[1].out
    first, *_, last = campaign.history()["intensity"]
    assert (first, last > 95, campaign.status()["violations"]) == (pytest.approx(50, abs=3), True, [])


def test_the_page_on_stating_a_problem(lab):
    page = ROOT / "docs/stating.md"
    lab.write("ligands.csv", blocks(page, "csv")[0])
    setting = lab.open(blocks(page, "toml")[0]).ask().parameters
    assert setting["volts"] * setting["amps"] <= 150
    assert sum(setting[name] > 0 for name in "abcd") <= 2


def test_the_reference_campaign_file(lab):
    assert len(lab.open(blocks(ROOT / "docs/campaign-file.md", "toml")[0]).ask({"beta_n": 3}).parameters) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
