"""Alg0, Alg1 and Alg2: the three algorithms of Q-Mamba's experiments, as this project reads them."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from adapters.evolution import operators as op
from adapters.evolution.actions import Actions
from adapters.evolution.operators import take, wide
from adapters.evolution.populations import FEATURES, PopulationSearch
from experiments_db.vocabulary.inputs import Variable
from experiments_db.vocabulary.records import Array

Setting = Mapping[str, Array]
Island = tuple[Array, Array]  # positions and values
_SHARE, _INDEX = Variable(low=0.0, high=1.0), Variable(low=1.0, high=31.0)
_MATE, _BOUNDS = Variable(choices=op.MATE_RULES), Variable(choices=op.BOUND_RULES)


def _declared(**table: tuple[Variable, Any]) -> tuple[Actions, dict[str, Any]]:
    return Actions({name: pair[0] for name, pair in table.items()}), {name: pair[1] for name, pair in table.items()}


class _Islands(PopulationSearch):
    """Populations that shrink by losing their worst. The best of a chosen source replaces each one's worst."""

    sizes: ClassVar[dict[str, tuple[int, int]]]  # at the start and at the end
    takes_budget = False
    optional = ("on_bounds", "correlation", "log_dimension")
    features = (*FEATURES, *optional)

    def _own_features(self) -> list[Array]:
        """The share of coordinates that lie on a bound, and how far the population is stretched across the axes."""
        x = self._population()[0]
        on_bounds = ((x == 0) | (x == 1)).mean(axis=(1, 2))
        centred = x - x.mean(axis=1, keepdims=True)
        centred /= np.sqrt(np.einsum("end,end->ed", centred, centred))[:, None] + 1e-150
        squares = np.square(centred.transpose(0, 2, 1) @ centred)
        links = squares.sum(axis=(1, 2)) - np.einsum("eii->e", squares)
        # n members that are independent have a mean squared correlation of 1 / (n - 1).
        correlation = links / max(self.dimension**2 - self.dimension, 1) - 1 / (x.shape[1] - 1)
        return [on_bounds, correlation, np.full(len(x), np.log10(self.dimension))]

    def _start(self) -> None:
        self._islands = {name: self._drawn(first) for name, (first, _) in self.sizes.items()}
        self._worst = self._population()[1].max(axis=1, where=np.isfinite(self._population()[1]), initial=-np.inf)

    def _population(self) -> Island:
        x, values = zip(*self._islands.values(), strict=True)
        return np.concatenate(x, axis=1), np.concatenate(values, axis=1)

    def _settle(self, setting: Setting, **islands: Island) -> None:
        for name, (x, values) in islands.items():
            kept = values.argsort(axis=1, kind="stable")[:, : self._size_now(*self.sizes[name])]
            self._islands[name] = take(x, kept), take(values, kept)
        for name, (x, values) in self._islands.items():
            for source in self._islands.keys() - {name}:
                chosen = setting[f"{name}_source"] == source
                x[chosen, -1], values[chosen, -1] = (part[chosen, 0] for part in self._islands[source])

    def _one_to_one(self, island: Island, trials: Array) -> Island:
        x, values = island
        found = self._evaluate(trials, values)
        return np.where((found <= values)[:, :, None], trials, x), np.minimum(found, values)

    def _survivors(self, island: Island, children: Array, rule: str) -> Island:
        x = np.concatenate([island[0], children], axis=1)
        values = np.concatenate([island[1], self._evaluate(children, island[1])], axis=1)
        rng, count = self._rng, children.shape[1]
        kept = op.roulette(values, count, rng) if rule == "roulette" else op.tournament(values, rng)
        return take(x, kept), take(values, kept)


def _leader(island: Island) -> Array:
    return take(island[0], island[1].argmin(axis=1)[:, None])


class Alg0(_Islands):
    sizes = {"de": (100, 10)}
    actions, defaults = _declared(F1=(_SHARE, 0.5), F2=(_SHARE, 0.5), Cr=(_SHARE, 0.9))

    def _start(self) -> None:
        super()._start()
        self._archive = op.Archive(self._islands["de"][0], 200)

    def _advance(self, setting: Setting) -> None:
        (x, values), rng = self._islands["de"], self._rng
        [a], b, c = op.others(x, 1, rng), self._archive.draw(x.shape[1], rng), self._archive.draw(x.shape[1], rng, x)
        mutant = x + wide(setting["F1"]) * (a - x) + wide(setting["F2"]) * (b - c)
        trials = op.exponential(x, mutant, setting["Cr"], rng).clip(0, 1)
        row, found = op.crowding(x, trials, self._evaluate(trials, values))
        self._archive.add(x, found < values)
        self._settle(
            setting, de=(np.where((found < values)[:, :, None], take(trials, row), x), np.minimum(found, values))
        )


class Alg1(_Islands):
    sizes = {"ga": (50, 10), "de": (200, 200)}
    actions, defaults = _declared(
        ga_Cr=(_SHARE, 0.5),
        ga_mate=(_MATE, "uniform"),
        ga_sigma=(_SHARE, 0.5),
        ga_bounds=(_BOUNDS, "clip"),
        de_F1=(_SHARE, 0.5),
        de_F2=(_SHARE, 0.5),
        de_Cr=(_SHARE, 0.9),
        de_bounds=(_BOUNDS, "clip"),
        ga_source=(Variable(choices=list(sizes)), "ga"),
        de_source=(Variable(choices=list(sizes)), "de"),
    )

    def _advance(self, setting: Setting) -> None:
        ga, de, rng = self._islands["ga"], self._islands["de"], self._rng
        children = op.multi_point(ga[0], op.mates(*ga, setting["ga_mate"], rng), setting["ga_Cr"], rng)
        children = op.bounded(op.gaussian(children, setting["ga_sigma"], rng), ga[0], setting["ga_bounds"], rng)
        a, b, c, d = op.others(de[0], 4, rng)
        mutant = _leader(de) + wide(setting["de_F1"]) * (a - b) + wide(setting["de_F2"]) * (c - d)
        trials = op.bounded(op.binomial(de[0], mutant, setting["de_Cr"], rng), de[0], setting["de_bounds"], rng)
        self._settle(setting, ga=self._survivors(ga, children, "roulette"), de=self._one_to_one(de, trials))


class Alg2(_Islands):
    sizes = {"ga1": (200, 10), "ga2": (100, 100), "de1": (100, 20), "de2": (100, 20)}
    _source = Variable(choices=list(sizes))
    actions, defaults = _declared(
        ga1_Cr=(_SHARE, 0.5),
        ga1_mate=(_MATE, "uniform"),
        ga1_index=(_INDEX, 21.0),
        ga2_index=(_INDEX, 15.0),
        ga2_mate=(_MATE, "uniform"),
        ga2_sigma=(_SHARE, 0.5),
        de1_F1=(_SHARE, 0.5),
        de1_F2=(_SHARE, 0.5),
        de1_Cr=(_SHARE, 0.9),
        de2_F1=(_SHARE, 0.5),
        de2_F2=(_SHARE, 0.5),
        de2_Cr=(_SHARE, 0.9),
        ga1_source=(_source, "ga1"),
        ga2_source=(_source, "ga2"),
        de1_source=(_source, "de1"),
        de2_source=(_source, "de2"),
    )

    def _advance(self, setting: Setting) -> None:
        (ga1, ga2, de1, de2), rng = self._islands.values(), self._rng
        first = op.multi_point(ga1[0], op.mates(*ga1, setting["ga1_mate"], rng), setting["ga1_Cr"], rng)
        first = op.polynomial(first, setting["ga1_index"], rng)
        second = op.simulated_binary(ga2[0], op.mates(*ga2, setting["ga2_mate"], rng), setting["ga2_index"], rng)
        second = op.gaussian(second, setting["ga2_sigma"], rng)
        base, a, b, c, d = op.others(de1[0], 5, rng)
        third = base + wide(setting["de1_F1"]) * (a - b) + wide(setting["de1_F2"]) * (c - d)
        a, b = op.others(de2[0], 2, rng)
        fourth = de2[0] + wide(setting["de2_F1"]) * (_leader(de2) - de2[0]) + wide(setting["de2_F2"]) * (a - b)
        self._settle(
            setting,
            ga1=self._survivors(ga1, first.clip(0, 1), "roulette"),
            ga2=self._survivors(ga2, second.clip(0, 1), "tournament"),
            de1=self._one_to_one(de1, op.exponential(de1[0], third, setting["de1_Cr"], rng).clip(0, 1)),
            de2=self._one_to_one(de2, op.binomial(de2[0], fourth, setting["de2_Cr"], rng).clip(0, 1)),
        )
