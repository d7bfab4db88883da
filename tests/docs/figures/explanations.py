"""Draws the figures of docs/explanations: `python -m tests.docs.figures.explanations [NAME]...`.

All but the diagram of `multiscale` come from campaigns on small simulated machines.
"""

import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from controlbo import Campaign
from tests.docs.pages import DOCS

BLUE, ORANGE, GREY, RED = "#0072b2", "#e69f00", "#666666", "#c1272d"
STYLE = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "axes.titlesize": 11}


def canvas(height=3.2):
    return Figure((8.5, height), dpi=110, layout="constrained")


def draw_posterior(axes, x, table, name):
    axes.fill_between(x, table[f"{name}.low"], table[f"{name}.high"], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(x, table[name], color=BLUE, label="posterior, with 95% interval")


def gp(folder):
    def gain(power):
        return np.sin(1.6 * power) + 0.5 * power

    def heat(power):
        return 0.25 * power**2

    campaign = Campaign(parameters={"power": (0.0, 6.0)}, outcomes={"gain": "maximize", "heat": {"at_most": 5}})
    rng = np.random.default_rng(0)
    for power in (0.2, 0.8, 1.5, 2.1, 2.9, 3.5, 5.7):
        campaign.add({"power": power, "gain": gain(power) + rng.normal(0, 0.05), "heat": heat(power)})
    x, shots = np.linspace(0, 6, 200), campaign.history()
    table, proposed = campaign.predict(pd.DataFrame({"power": x})), campaign.ask().parameters["power"]

    figure = canvas(3.9)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 1.2])
    top.plot(x, gain(x), "--", color=GREY, label="truth")
    draw_posterior(top, x, table, "gain")
    top.plot(shots["power"], shots["gain"], "ko", label="shots")
    bottom.plot(x, table["feasible"], color=BLUE)
    for axes in (top, bottom):
        axes.axvline(proposed, color=ORANGE, label="next shot")
    top.set(ylabel="gain")
    bottom.set(xlabel="power", ylabel="probability of\nfeasibility")
    top.legend(loc="upper left", ncols=2)
    return figure


def multiscale(folder):
    figure = canvas(3.3)
    axes = figure.subplots()
    axes.set(xlim=(0, 4), ylim=(-0.1, 1.9))
    axes.set_axis_off()
    inside = ["Archive\ntraces of old shots", "Dynamics\nensemble of LSTMs", "Rollouts\nof each setting"]
    between = ["Shot\non the machine", "Acquisition\nfunction", "Gaussian process\non today's results"]
    rows = [
        (1.4, BLUE, "Within a shot: learned once, by train", [*inside, "Prediction\nhazard or value"]),
        (0.45, ORANGE, "From shot to shot: updated by each ask", [*between, "Prior mean\nwith trust and shift"]),
    ]
    for y, colour, title, names in rows:
        axes.text(0.08, y + 0.3, title, fontsize=11, weight="bold")
        for column, name in enumerate(names):
            box = {"boxstyle": "round,pad=0.5", "facecolor": colour + "30", "edgecolor": colour}
            axes.text(column + 0.5, y, name, ha="center", va="center", bbox=box)

    def arrow(start, end, bend=0.0):
        axes.annotate(
            "", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "connectionstyle": f"arc3,rad={bend}"}
        )

    for column in (1, 2, 3):
        arrow((column - 0.11, 1.4), (column + 0.11, 1.4))
        arrow((column + 0.11, 0.45), (column - 0.11, 0.45))
    arrow((3.5, 1.2), (3.5, 0.65))
    arrow((0.5, 0.26), (2.5, 0.26), 0.12)
    axes.text(1.5, -0.02, "result", ha="center", color=GREY)
    return figure


def physics(folder):
    def position(kick):
        return 1.2 * kick + 0.9

    (folder / "optics.py").write_text(
        'def screen(shots):\n    return {"position": shots["lever"] * shots["kick"] + shots["offset"]}\n'
    )
    sys.path.insert(0, str(folder))
    readings = {"position": {}, "miss": {"goal": "minimize", "formula": "abs(position)"}}
    unknowns = {"lever": {"low": 0.5, "high": 2}, "offset": {"low": -2, "high": 2}}
    declarations = {
        "A score": {"outcomes": {"miss": "minimize"}},
        "A formula of a reading": {"outcomes": readings},
        "Physics with two unknowns": {
            "outcomes": readings,
            "method": {"kind": "multiscale", "prior": "optics:screen", "unknowns": unknowns},
        },
    }
    x, kicks = np.linspace(-4, 4, 161), np.array([-3.6, -2.9, -2.2, 1.0, 2.2, 3.4])
    figure = canvas()
    panels = figure.subplots(1, 3, sharey=True)
    for axes, (title, declaration) in zip(panels, declarations.items(), strict=True):
        campaign = Campaign(parameters={"kick": (-4.0, 4.0)}, **declaration)
        for kick in kicks.tolist():
            read = {"position": position(kick)} if "position" in declaration["outcomes"] else {}
            campaign.add({"kick": kick} | (read or {"miss": abs(position(kick))}))
        draw_posterior(axes, x, campaign.predict(pd.DataFrame({"kick": x})), "miss")
        axes.plot(x, abs(position(x)), "--", color=GREY, label="truth")
        axes.plot(kicks, abs(position(kicks)), "ko", label="shots")
        axes.set(title=title, xlabel="kick", ylim=(-0.3, 6.5))
    panels[0].set(ylabel="miss = |position|")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def inside_a_shot(folder):
    culture, rng = runpy.run_path(str(DOCS / "examples/culture.py")), np.random.default_rng(0)
    archive = culture["grow"](culture["step_feeds"](rng), rng, vigour=0.05)
    culture["logged"](archive, rng).to_csv(folder / "old.csv", index=False)
    with Campaign.open(shutil.copy(DOCS / "examples/culture.toml", folder)) as campaign:
        campaign.import_files(folder / "old.csv")
        campaign.train()
        trial = campaign.ask()
        log = culture["batch"](trial.waveforms["feed"], seed=1, vigour=0.05)
        forecasts = {now: campaign.forecast(log.query(f"time <= {now}"), trial=trial) for now in (48, 120)}

    figure = canvas()
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (now, forecast) in zip(panels, forecasts.items(), strict=True):
        ahead, seen = forecast["states"]["lactate"], log["time"] <= now
        axes.plot(log["time"][seen], log["lactate"][seen], "k.", label="seen so far")
        axes.fill_between(ahead["time"], ahead["low"], ahead["high"], color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(ahead["time"], ahead["mean"], color=BLUE, label="forecast, with 90% interval")
        axes.plot(log["time"][~seen], log["lactate"][~seen], "--", color=GREY, label="what came")
        axes.axhline(3, color=RED, linewidth=1, label="limit")
        axes.set(title=f"At {now} h", xlabel="time (h)")
    panels[0].set(ylabel="lactate (g/L)", ylim=(0, 3.3))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def safety(folder):
    def intensity(q1, q2):
        return 100 * np.exp(-((q1 - 3.2) ** 2 + (q2 + 2.5) ** 2) / 1.2)

    def loss(q1, q2):
        return 10 + 130 * (q1 - 2.45) ** 2 + 90 * (q2 + 2.9) ** 2

    rng = np.random.default_rng(0)
    campaign = Campaign(
        parameters={"q1": {"low": -10, "high": 10, "start": 2.2}, "q2": {"low": -10, "high": 10, "start": -3.1}},
        outcomes={"intensity": "maximize", "loss": {"at_most": 50, "critical": True}},
    )
    campaign.optimize(
        lambda at: {"intensity": intensity(**at) + rng.normal(0, 0.5), "loss": loss(**at) + rng.normal(0, 0.5)}, 30
    )
    shots = campaign.history()

    figure = canvas(3.4)
    plane, course = figure.subplots(1, 2)
    grid = np.meshgrid(np.linspace(1.8, 3.5, 150), np.linspace(-3.5, -2.2, 150))
    plane.contourf(*grid, loss(*grid), [50, 1e4], colors=[RED], alpha=0.12)
    plane.clabel(plane.contour(*grid, intensity(*grid), [50, 70, 90], colors=GREY, linewidths=0.6), fontsize=8)
    plane.plot(shots["q1"], shots["q2"], "o-", color=BLUE, markersize=3.5, linewidth=0.6)
    plane.annotate("start", (2.2, -3.1), (2.17, -3.25))
    plane.text(3.45, -3.3, "loss above 50", color=RED, ha="right")
    plane.set(title="Shots, on contours of the intensity", xlabel="q1", ylabel="q2")
    for name, colour in (("intensity", BLUE), ("loss", RED)):
        course.plot(shots["shot"], shots[name], ".-", color=colour, label=name)
    course.axhline(50, color=RED, linewidth=1, linestyle="--", label="critical limit")
    course.set(title="Outcomes", xlabel="shot", ylim=(0, 100))
    course.legend(loc="lower right")
    return figure


def holding(folder):
    peaks, rng, kept = 1.5 * np.sin(np.arange(150) / 45), np.random.default_rng(0), []

    def line(setting):
        kept.append(100 * np.exp(-((setting["kick"] - peaks[len(kept)]) ** 2) / 2))
        return kept[-1] + rng.normal()

    campaign = Campaign(
        parameters={"kick": {"low": -5, "high": 5, "start": 0}}, outcomes={"beam": "maximize"}, method={"aim": "hold"}
    )
    campaign.optimize(line, len(peaks))

    figure = canvas(3)
    setting, beam = figure.subplots(1, 2)
    setting.plot(campaign.history()["kick"].to_numpy(), ".", color=BLUE, label="shots")
    setting.plot(peaks, "--", color=GREY, label="true optimum")
    beam.plot(kept, color=BLUE, label="with a hold")
    beam.plot(100 * np.exp(-(peaks**2) / 2), color=ORANGE, label="left at the start")
    setting.set(xlabel="shot", ylabel="kick")
    beam.set(xlabel="shot", ylabel="beam (% of the peak)", ylim=(0, 103))
    setting.legend(loc="lower center")
    beam.legend(loc="lower left", ncols=2)
    return figure


FIGURES = {draw.__name__.replace("_", "-"): draw for draw in (gp, multiscale, physics, inside_a_shot, safety, holding)}

if __name__ == "__main__":
    for name in sys.argv[1:] or FIGURES:
        with tempfile.TemporaryDirectory() as folder, rc_context(STYLE):
            pixels = FigureCanvasAgg(FIGURES[name](Path(folder)))
            pixels.draw()
        picture = Image.fromarray(np.asarray(pixels.buffer_rgba())).convert("RGB")
        picture.quantize(256, dither=Image.Dither.NONE).save(DOCS / f"images/{name}.png", optimize=True)
