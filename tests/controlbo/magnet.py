"""A machine with one magnet, which logs each setting that it is put at."""

from itertools import pairwise

from tests.kit import SIMPLE, edited

ADAPTER = '[adapter]\nkind = "python"\ntarget = "tests.controlbo.magnet:Magnet"\n'
PLAIN = edited(SIMPLE, "high = 10", "high = 10, start = 2, max_change = 1")
CRITICAL = PLAIN + "loss = { at_most = 50, critical = true }\n"


class Magnet:
    """y is x. `during` holds what happens in a shot, by trial, and `jam` is the number of the move that fails."""

    def observe(self):
        return {"c": Magnet.context}

    def apply(self, parameters):
        Magnet.moves.append(parameters)
        if len(Magnet.moves) == Magnet.jam:
            raise OSError("the supply tripped")
        Magnet.path.append(parameters["x"])
        Magnet.after_move()

    def run(self, trial):
        Magnet.path.append(trial.parameters["x"])
        return {"y": trial.parameters["x"], "loss": 10} | (Magnet.during.get(trial.id, dict)() or {})


def reset_magnet():
    Magnet.path, Magnet.moves, Magnet.during, Magnet.jam = [], [], {}, None
    Magnet.context, Magnet.after_move = 8, lambda: None


def fail_with(error):
    def happen():
        raise error

    return happen


def walk_to(campaign, *settings):
    """Fires a shot at each x."""
    left = list(settings)
    campaign.run(len(left), confirm=lambda trial: {"x": left.pop(0)})


def assert_small_steps():
    assert max(abs(b - a) for a, b in pairwise([2, *Magnet.path])) <= 1 + 1e-9
