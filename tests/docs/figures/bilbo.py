"""Draws the figure of docs/explanations/bilbo.md: `python -m tests.docs.figures.bilbo`."""

import numpy as np
from matplotlib import rc_context

from tests.docs.figures.explanations import BLUE, ORANGE, STYLE, canvas
from tests.docs.pages import DOCS


def well(z, centre):
    return np.exp(-(((z - centre) / 0.15) ** 2))


def follower_goal(x, z):
    return well(z, 0.15 + 0.2 * x) + (0.55 + 0.75 * x) * well(z, 0.9 - 0.15 * x)


def leader_goal(x, z):
    return x * (1 - z) ** 2


def draw():
    x = np.linspace(0, 1, 400)
    z = np.linspace(0, 1, 2001)
    merit = follower_goal(x, z[:, None])
    reply = z[merit.argmax(axis=0)]
    gets = leader_goal(x, reply)
    jump = np.abs(np.diff(reply)).argmax() + 1
    figure = canvas()
    follower, leader = figure.subplots(1, 2)
    follower.contourf(x, z, merit, levels=10, cmap="Greys", alpha=0.5)
    for axes, values in ((follower, reply), (leader, gets)):
        axes.plot(x[:jump], values[:jump], x[jump:], values[jump:], color=BLUE, linewidth=2)
        axes.plot(x[jump - 1 : jump + 1], values[jump - 1 : jump + 1], ":", color=BLUE)
        axes.set(xlabel="leader's choice $x$", xlim=(0, 1))
    leader.plot(x[gets.argmax()], gets.max(), "o", color=ORANGE, label="the leader's best")
    follower.set(ylabel="follower's reply $z$", title="The best reply, on the follower's goal (darker is better)")
    leader.set(ylabel="$F(x, z^*(x))$", title="The leader's goal after that reply")
    leader.legend(loc="upper left")
    return figure


if __name__ == "__main__":
    with rc_context(STYLE):
        draw().savefig(DOCS / "images/bilbo.png")
