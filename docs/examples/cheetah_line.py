"""Two quadrupoles and a corrector before a screen, in Cheetah. See docs/tutorials/accelerator.md.

Cheetah (`pip install cheetah-accelerator`) is under the GPL, version 3. controlbo itself never imports it.
"""

import cheetah
import torch

TRUTH = {"q1_offset": 2e-4, "screen_offset": -3e-4, "incoming_size": 3e-4}  # in m; the campaign does not know them


def screen(shots):
    """The prior: the beam's position and size in um, for each row. Cheetah tracks all rows at once."""
    row = {name: torch.tensor(list(shots[name]), dtype=torch.float64) for name in ("q1", "q2", "kick", *TRUTH)}

    def fixed(value):
        return torch.tensor(value, dtype=torch.float64)

    offset = torch.stack([row["q1_offset"], 0 * row["q1_offset"]], dim=-1)
    line = [
        cheetah.Quadrupole(fixed(0.12), k1=row["q1"], misalignment=offset, dtype=torch.float64),
        cheetah.Drift(fixed(0.4), dtype=torch.float64),
        cheetah.Quadrupole(fixed(0.12), k1=row["q2"], dtype=torch.float64),
        cheetah.HorizontalCorrector(fixed(0.02), angle=1e-3 * row["kick"], dtype=torch.float64),
        cheetah.Drift(fixed(0.8), dtype=torch.float64),
    ]
    incoming = cheetah.ParameterBeam.from_parameters(
        sigma_x=row["incoming_size"], sigma_px=fixed(2e-5), energy=fixed(1e8), dtype=torch.float64
    )
    beam = cheetah.Segment(line).track(incoming)
    return {"position": 1e6 * (beam.mu_x - row["screen_offset"]), "size": 1e6 * beam.sigma_x}


class Machine:
    """Stands in for the accelerator, whose users want the beam somewhere else for each shot."""

    simulated = True

    def observe(self):
        return {"aim": round(2000 * torch.rand(1).item() - 1000)}

    def run(self, trial):
        shot = {name: [value] for name, value in (trial.parameters | TRUTH).items()}
        return {name: values.item() for name, values in screen(shot).items()}
