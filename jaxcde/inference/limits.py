"""Limits for averages over a population, for their quantiles, and for differences of either.

Each has an `estimate`, standardised `terms` for multipliers to draw, and `limits(critical)`.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcde.inference.deviations import ANSCOMBE, reaches, student
from jaxcde.inference.outcomes import Outcome

Grid = Float[np.ndarray, "values points"]


class Means(NamedTuple):
    """Averages of an `Outcome`."""

    estimate: Grid
    influence: Float[np.ndarray, "pools values points"]
    squares: Float[np.ndarray, "values 1"]  # Of the weights.
    freedom: Float[np.ndarray, "values 1"]  # 0 where nothing is known.
    outcome: Outcome

    @property
    def error(self) -> Grid:
        """The standard error, which an empty window must not bring to 0."""
        floor = ANSCOMBE * (self.squares * self.outcome.unit) ** 2
        return np.sqrt((self.influence**2).sum(0) + floor + 1e-300)

    @property
    def terms(self) -> np.ndarray:
        return self.influence / self.error * (self.freedom > 0)

    def limits(self, critical: float) -> np.ndarray:
        unit, most, sides = self.outcome.unit, self.outcome.most, np.array([-1, 1])[:, None, None]
        critical = student(critical, np.maximum(self.freedom, 2))
        step = self.squares * (unit - 2 * self.estimate / most)
        ends = self.estimate + sides * reaches(critical, self.error, sides * step)
        return possible(np.where(self.freedom > 0, ends, sides * np.inf), self.outcome)


def possible(values: np.ndarray, outcome: Outcome) -> np.ndarray:
    return np.clip(values, 0, outcome.most) if np.ndim(outcome.unit) or outcome.unit else values


class Quantiles:
    """The cdf and its limits, rearranged and inverted (Chernozhukov, Fernández-Val and Melly)."""

    def __init__(self, cdf: Means, knots: np.ndarray, levels: np.ndarray, support: Any) -> None:
        self.cdf, self.knots, self.levels, self.support = cdf, knots, levels, support
        self.estimate = self._inverted(cdf.estimate, knots[[0, -1]])
        nearest = abs(cdf.estimate[:, None] - levels[:, None]).argmin(2)
        self.terms = np.take_along_axis(cdf.terms, nearest[None], 2)
        lower, upper = self.limits(1.0).clip(*knots[[0, -1]])
        self.error = (upper - lower) / 2 + 1e-9 * np.ptp(knots)

    def _inverted(self, cdf: Grid, ends: Any) -> Grid:
        return np.array([np.interp(self.levels, row, self.knots, *ends) for row in np.sort(cdf)])

    def limits(self, critical: float) -> np.ndarray:
        return np.array(
            [self._inverted(end, self.support) for end in self.cdf.limits(critical)[::-1]]
        )


class Differences:
    """From the last value. Limits are joined as by Zou and Donner (2008), to keep their skew."""

    def __init__(self, curve: Any, same: np.ndarray) -> None:
        self.curve, self.same = curve, same[:, None]
        self.estimate = curve.estimate[:-1] - curve.estimate[-1]
        terms, error = curve.terms, curve.error
        self.correlation = (terms[:, :-1] * terms[:, -1:]).sum(0)
        own = terms[:, :-1] * error[:-1] - terms[:, -1:] * error[-1]
        self.terms = own / (self._joined(error[:-1], error[-1]) + 1e-300) * ~self.same

    def _joined(self, first: np.ndarray, second: np.ndarray) -> Grid:
        with np.errstate(invalid="ignore"):
            squares = (first**2 + second**2 - 2 * self.correlation * first * second).clip(0)
        return np.where(np.isinf(first + second), np.inf, np.sqrt(squares))

    def limits(self, critical: float) -> np.ndarray:
        below, above = abs(self.curve.limits(critical) - self.curve.estimate)
        reach = -self._joined(below[:-1], above[-1]), self._joined(above[:-1], below[-1])
        return self.estimate + np.where(self.same, 0, reach)
