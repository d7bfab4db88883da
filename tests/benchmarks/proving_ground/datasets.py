"""Reads the recorded experiments of docs/reference/data.md as pools, from the folder that CONTROLBO_DATA names."""

import json
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(os.environ.get("CONTROLBO_DATA", Path(__file__).parents[4] / "shared" / "data"))
MATERIALS = ("GOPI", "GOQ", "PI")
MIXTURE_TOLERANCE = 1e-10  # inside the rounding that a replay allows a limit


@dataclass(frozen=True)
class Pool:
    shots: pd.DataFrame  # the parameters and the goal
    parameters: dict[str, dict]  # as a campaign file declares them
    goal: str
    direction: str = "maximize"
    limits: tuple[str, ...] = ()

    @property
    def sign(self):
        return 1 if self.direction == "maximize" else -1

    @property
    def merits(self):
        """The outcomes, turned so that more is better."""
        return self.sign * self.shots[self.goal].to_numpy(float)


@cache
def olympus(name):
    """A set with several measurements is scored on its first. A range grows to hold every recorded shot."""
    config = json.loads((DATA / "olympus" / name / "config.json").read_text())
    names = [parameter["name"] for parameter in config["parameters"]]
    measurements = [measurement["name"] for measurement in config["measurements"]]
    shots = pd.read_csv(DATA / "olympus" / name / "data.csv", names=names + measurements)
    parameters = {}
    for parameter in config["parameters"]:
        column = shots[parameter["name"]]
        parameters[parameter["name"]] = (
            {"choices": parameter["options"]}
            if parameter["type"] == "categorical"
            else {
                "low": float(min(parameter["low"], column.min())),
                "high": float(max(parameter["high"], column.max())),
            }
        )
    simplex = config["constraints"]["parameters"] == "simplex"
    mixture = simplex and (shots[names].sum(axis=1) - 1).abs().max() < MIXTURE_TOLERANCE
    limits = (f"1 <= {' + '.join(names)} <= 1",) if mixture else ()
    direction = str(np.ravel(config["default_goal"])[0])
    return Pool(shots[[*names, measurements[0]]], parameters, measurements[0], direction, limits)


@cache
def graphene(material):
    """The three materials share their ranges."""
    files = {name: pd.read_csv(DATA / "graphene" / f"{name}.csv") for name in MATERIALS}
    every = pd.concat(files.values())
    parameters = {n: {"low": int(every[n].min()), "high": int(every[n].max())} for n in ("power", "time", "pressure")}
    parameters["gas"] = {"choices": sorted(set(every["gas"]))}
    return Pool(files[material][[*parameters, "target"]], parameters, "target")


@cache
def golem():
    """The pool of docs/examples/golem.toml, in the order of its shots. Without a plasma, the life is 0."""
    ranges = {"ub": (100, 1300), "ucd": (200, 800), "tcd": (0.005, 0.015), "pressure_request": (0, 60)}
    shots = pd.read_csv(DATA / "golem" / "close_shots.txt", sep=r"\s+").sort_values("shots")
    inside = np.all([shots[name].between(*bounds) for name, bounds in ranges.items()], axis=0)
    parameters = {name: {"low": low, "high": high} for name, (low, high) in ranges.items()}
    return Pool(shots.loc[inside, [*ranges, "plasma_life"]].fillna(0.0), parameters, "plasma_life")


@cache
def arylation():
    shots = pd.read_csv(DATA / "arylation" / "experiment_index.csv").drop(columns="entry")
    parameters = {name: {"choices": sorted(shots[name].unique().tolist())} for name in shots if name != "yield"}
    return Pool(shots, parameters, "yield")


@cache
def described_arylation():
    """With the published descriptors of each reagent."""
    files = {"Base_SMILES": "base", "Ligand_SMILES": "ligand-boltzmann", "Solvent_SMILES": "solvent"}
    described = {
        name: {"descriptors": str(DATA / "arylation" / f"{file}_dft.csv"), "by": name[0].lower() + name[1:]}
        for name, file in files.items()
    }
    whole = arylation()
    return replace(whole, parameters={name: own | described.get(name, {}) for name, own in whole.parameters.items()})


def arylation_at(temperature):
    """One temperature of the grid, as a rig of its own."""
    whole = arylation()
    shots = whole.shots[whole.shots["Temp_C"] == temperature].drop(columns="Temp_C")
    return replace(whole, shots=shots, parameters={n: p for n, p in whole.parameters.items() if n != "Temp_C"})


def arylation_players():
    """(people, 50) yields, with 0 after a person stopped."""
    games = pd.read_csv(DATA / "arylation" / "arylation_game_summary.csv")
    return games[[f"yield_{i}" for i in range(1, 51)]].fillna(0).to_numpy()
