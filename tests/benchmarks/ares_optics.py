"""The linear optics of ARES for many rows at once, as a user would write it for `prior`. Readings are in um."""

import numpy as np

from tests.benchmarks.proving_ground.ares import LAST_DRIFT, LINE, PLANES, QUADRUPOLES


def screen(shots):
    found, column = {}, dict(zip(shots.columns, shots.to_numpy(float).T, strict=True))
    for plane, (sign, corrector) in PLANES.items():
        zero = np.zeros(len(shots))
        # The rows are the centroid, and two rays whose squares add up to the variance.
        x = np.array([column[f"position_{plane}"], column[f"size_{plane}"], zero])
        slope = np.array([column[f"angle_{plane}"], zero, column[f"divergence_{plane}"]])
        for name, drift, length in LINE:
            x += drift * slope
            if name not in QUADRUPOLES:
                x += length * slope
                slope[0] += column[name] if name == corrector else 0
                continue
            k, offset = sign * column[name], column[f"{name}_offset_{plane}"]
            phase = np.sqrt(np.abs(k)) * length + 1e-12
            focuses = k.sum() > 0  # each quadrupole keeps its sign
            cosine, sine = (np.cos(phase), np.sin(phase)) if focuses else (np.cosh(phase), np.sinh(phase))
            sine = length * sine / phase
            x[0] -= offset
            x, slope = cosine * x + sine * slope, cosine * slope - k * sine * x
            x[0] += offset
        x += LAST_DRIFT * slope
        found[f"mu_{plane}"] = 1e6 * (x[0] - column[f"screen_offset_{plane}"])
        found[f"sigma_{plane}"] = 1e6 * np.hypot(x[1], x[2])
    return found


def useless(shots):
    """Of the right size, and with nothing to do with the machine."""
    waves = {name: np.sin(shots[name] / 9 + 3e3 * shots[f"{name}_offset_x"]).to_numpy() for name in QUADRUPOLES}
    wander = 2e3 * waves["q1"] + 1e6 * shots["position_x"].to_numpy()
    return {
        "mu_x": wander,
        "mu_y": 2e3 * waves["q2"],
        "sigma_x": 900 + 700 * waves["q3"],
        "sigma_y": 900 - 700 * waves["q1"],
    }
