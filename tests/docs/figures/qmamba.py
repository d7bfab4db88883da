"""Draws the figure of docs/explanations/qmamba.md: `python -m tests.docs.figures.qmamba`."""

import numpy as np
from matplotlib import rc_context

from adapters.evolution import problems
from adapters.evolution.episodes import Episodes
from adapters.evolution.portfolio.search import Portfolio
from controlbo.qmamba.policy import BatchedPolicy
from tests.docs.figures.explanations import STYLE, canvas
from tests.docs.pages import DOCS
from tests.kit import ROOT

FUNCTIONS = {3: "Separable Rastrigin", 8: "Rosenbrock", 17: "Schaffer's F7"}
DIMENSION, BUDGET = 10, 2500


def draw():
    policy = BatchedPolicy.from_bytes((ROOT / "controlbo/qmamba/everyday.safetensors").read_bytes())
    targets = [problems.bbob(function, 2 * problems.INSTANCES, DIMENSION) for function in FUNCTIONS]
    rng = np.random.default_rng(0)
    played = Episodes.played(Portfolio(targets, DIMENSION, Portfolio.usual_generations, BUDGET, rng), policy, rng)
    figure = canvas()
    panels = figure.subplots(1, len(FUNCTIONS), sharex=True, sharey=True)
    for i, (axes, title) in enumerate(zip(panels, FUNCTIONS.values(), strict=True)):
        generations = played.search.spent(i)[0]
        errors = played.log_errors()[i, : generations + 1]
        axes.plot(errors, color="grey", linewidth=1)
        for number, move in enumerate(Portfolio.actions.levels["move"]):
            ends = 1 + np.flatnonzero(played.bins[i, :generations, 0] == number)
            axes.plot(ends, errors[ends], "s^ovD"[number], color=f"C{number}", label=move)
        axes.set(title=title, xlabel="generation")
    panels[0].set(ylabel="log10 error")
    panels[0].legend(loc="upper right")
    return figure


if __name__ == "__main__":
    with rc_context(STYLE):
        draw().savefig(DOCS / "images/qmamba.png")
