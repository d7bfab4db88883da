"""The terms that a kernel is built from. They add and multiply, and so do their gradients."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from controlbo.space.coordinates import squared_distances
from experiments_db.vocabulary.records import Array

SLOPE = "slope"  # stands for all lengthscales: dk / dlog(l_i) = 5/3 * slope * (x_i - x'_i)^2 / l_i^2
LIKENESS = 1.5
FAR = 200  # exp(-200) is as good as 0, and subnormal numbers are slow


class Points(NamedTuple):
    features: Array  # (points, features)
    time: Array  # (points,) in shots

    def take(self, rows: Any) -> "Points":
        return Points(self.features[rows], self.time[rows])


class Evaluation(NamedTuple):
    value: Array  # (len(a), len(b)), or what broadcasts to that
    gradients: dict[str, Array]  # by the log of each hyperparameter, if they were asked for


class Term(ABC):
    @abstractmethod
    def evaluate(self, a: Points, b: Points, gradient: bool) -> Evaluation: ...

    def __add__(self, other: "Term") -> "Term":
        return Sum(self, other)

    def __mul__(self, other: "Term") -> "Term":
        return Product(self, other)


@dataclass(frozen=True)
class Sum(Term):
    left: Term
    right: Term

    def evaluate(self, a: Points, b: Points, gradient: bool) -> Evaluation:
        left = self.left.evaluate(a, b, gradient)
        right = self.right.evaluate(a, b, gradient)
        return Evaluation(left.value + right.value, _added(left.gradients, right.gradients))


@dataclass(frozen=True)
class Product(Term):
    left: Term
    right: Term

    def evaluate(self, a: Points, b: Points, gradient: bool) -> Evaluation:
        left = self.left.evaluate(a, b, gradient)
        right = self.right.evaluate(a, b, gradient)
        by_left = {name: own * right.value for name, own in left.gradients.items()}
        by_right = {name: own * left.value for name, own in right.gradients.items()}
        return Evaluation(left.value * right.value, _added(by_left, by_right))


@dataclass(frozen=True)
class Matern(Term):
    """k = (1 + r + r^2 / 3) exp(-r), with r = sqrt(5) |(x - x') / lengthscales|."""

    lengthscales: Array  # (features,)

    def evaluate(self, a: Points, b: Points, gradient: bool) -> Evaluation:
        # Most of an `ask` is spent here, so the arrays are reused.
        scale = math.sqrt(5) / self.lengthscales
        squares = squared_distances(a.features * scale, b.features * scale)
        distance = np.sqrt(squares)
        decay = np.exp(-np.minimum(distance, FAR))
        distance += 1
        slope = np.multiply(distance, decay, out=distance)
        squares *= decay
        squares *= 1 / 3
        return Evaluation(np.add(squares, slope, out=squares), {SLOPE: slope} if gradient else {})


@dataclass(frozen=True)
class Drift(Term):
    """k = 1 - share + share * exp(-|t - t'| / lifetime). It is the share of a shape that is forgotten."""

    share: float  # fitted as a logit
    lifetime: float

    def evaluate(self, a: Points, b: Points, gradient: bool) -> Evaluation:
        memory, apart = _memory(a, b, self.lifetime, gradient)
        value = 1 - self.share + self.share * memory
        if not gradient:
            return Evaluation(value, {})
        by_share = (memory - 1) * (self.share * (1 - self.share))
        return Evaluation(value, {"drift": by_share, "lifetime": self.share * memory * apart})


@dataclass(frozen=True)
class Wander(Term):
    """k = variance * exp(-|t - t'| / lifetime). It is a level that moves alike at every setting."""

    variance: float
    lifetime: float

    def evaluate(self, a: Points, b: Points, gradient: bool) -> Evaluation:
        memory, apart = _memory(a, b, self.lifetime, gradient)
        value = self.variance * memory
        return Evaluation(value, {"wander": value, "lifetime": value * apart} if gradient else {})


@dataclass(frozen=True)
class MainEffects(Term):
    """k = variance * the share of the categories in which two shots have the same choice.

    Choices with descriptors d and d' count as the same by exp(-LIKENESS |d - d'|^2).
    """

    variance: float
    flags: Array  # (features,) those of the choices, which are sqrt(1/2) or 0
    described: list[Array]  # (features,) those of each category with descriptors
    categories: int

    def evaluate(self, a: Points, b: Points, gradient: bool) -> Evaluation:
        weight = 2 * self.variance / self.categories
        value = a.features[:, self.flags] @ (weight * b.features[:, self.flags].T)
        for own in self.described:
            value += weight / 2 * np.exp(-LIKENESS * squared_distances(a.features[:, own], b.features[:, own]))
        return Evaluation(value, {"effects": value} if gradient else {})


def _memory(a: Points, b: Points, lifetime: float, whole: bool) -> tuple[Array, Array]:
    """Gives exp(-apart) and apart, in lifetimes. Predictions share one time, so one row serves them all."""
    one_time = not whole and (a.time == a.time[:1]).all()
    apart = np.abs((a.time[:1] if one_time else a.time)[:, None] - b.time) / lifetime
    return np.exp(-np.minimum(apart, FAR)), apart


def _added(one: dict[str, Array], other: dict[str, Array]) -> dict[str, Array]:
    return one | {name: one[name] + own if name in one else own for name, own in other.items()}
