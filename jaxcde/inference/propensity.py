"""Weights under which the rows at one value of a covariate stand for the whole population."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcde.data.block import TURN
from jaxcde.data.sample import kish
from jaxcde.engine.arrays import to_host
from jaxcde.estimators.kriging.model import local_kriging
from jaxcde.inference.calibration import calibrated
from jaxcde.inference.counterfactual import Counterfactual, in_parts
from jaxcde.model import DensityModel, Model, remembered
from jaxcde.selection.select import select

FEW_VALUES = 12  # A number that takes no more is matched exactly, as a category is.
FEWEST_ROWS = 3  # Kish's effective number, that can bound anything.
RARE, LACKING = 0.04, 0.05  # Overlap fails if a value is so much rarer for so large a share.
FLOOR = 7.0  # Of a relative propensity, times √n log n: after Gruber and others (2022).
NEAREST, WIDEST = 0.6, 1.5  # A window's rows over n^(4/5), and its width over n^(-1/5).


class Balance(NamedTuple):
    weights: Float[np.ndarray, "values n"]  # Each value's sum to 1, or are all 0.
    lacking: Float[np.ndarray, " values"]  # The share of the population with no like rows there.
    exact: bool  # Whether only the rows at a value count for it, and none nearby.

    @property
    def overlaps(self) -> Bool[np.ndarray, " values"]:
        return self.lacking <= LACKING


def bandwidth(steps: np.ndarray) -> float:
    """From the standardised steps to the rows: narrower where they crowd, and over their ties."""
    n, distances = len(steps), abs(steps)
    distinct = np.unique(distances)
    nearest = np.quantile(distances, NEAREST * n**-0.2)
    return max(min(nearest, WIDEST * n**-0.2), distinct[:4].max() / 2)


def balance(model: Model, column: int, values: np.ndarray) -> Balance:
    """For standardised values of a column."""
    sample, propensity = to_host(model.sample), _Propensity(model, column)
    own = np.where(sample.live, sample.x.with_gaps()[:, column].astype(float), np.nan)
    distinct, shares = np.unique(own[~np.isnan(own)]), sample.probabilities.astype(float)
    if exact := bool(sample.x.columns[column].levels) or len(distinct) <= FEW_VALUES:
        each = [_matched(propensity, shares, own, value) for value in values]
    else:
        at_own, *at_values = propensity.densities(own, values).T
        steps = own - values[:, None]
        if sample.x.columns[column].period:
            steps -= TURN * np.round(steps / TURN)
        each = [_smoothed(shares, at_own, *pair) for pair in zip(at_values, steps)]
    weights, ratios = map(np.array, zip(*each))
    few = (weights**2).sum(1) * FEWEST_ROWS > 1
    return Balance(
        calibrated(sample, column, weights), np.where(few, 1, (ratios < RARE) @ shares), exact
    )


def _floored(ratios: np.ndarray, rows: float) -> np.ndarray:
    return np.maximum(ratios, min(FLOOR / (rows**0.5 * np.log(rows + 2)), 0.5))


def _matched(propensity: "_Propensity", shares: np.ndarray, own: np.ndarray, value: float) -> Any:
    """The weights, and each row's chance of the value over that of all rows."""
    there = abs(own - value) <= 1e-6 * (1 + abs(value))
    if not there.any():
        return 0 * shares, 0 * shares
    ratios = np.nan_to_num(propensity.chances(there) / (shares @ there), nan=1)
    weights = there * shares / _floored(ratios, kish(shares[there]))
    return weights / weights.sum(), ratios


def _smoothed(shares: np.ndarray, at_own: Any, at_value: Any, steps: np.ndarray) -> Any:
    """The same by a local quadratic, with densities for chances."""
    seen, steps = ~np.isnan(steps), np.nan_to_num(steps)
    if not steps[seen].min() - 1e-5 <= 0 <= steps[seen].max() + 1e-5:
        return 0 * shares, 0 * shares
    t, usual = steps / bandwidth(steps[seen]), np.average(at_value[seen], weights=shares[seen])
    near, powers = seen * shares * np.exp(-t * t / 2), t ** np.arange(3)[:, None]
    near /= _floored(np.nan_to_num(at_own / (usual + 1e-30), nan=1), kish(near))
    weights = np.linalg.pinv(powers * near @ powers.T)[0] @ powers * near
    return weights, np.nan_to_num(at_value / (usual + 1e-30), nan=1)


@remembered
def _propensities(model: Model) -> list[dict[bytes, DensityModel]]:
    """For each column, the models that earlier effects fitted, by their response."""
    return [{} for _ in model.sample.x.columns]


class _Propensity:
    """Left-out answers about a column, given the others. They are NaN where those cannot say."""

    def __init__(self, model: Model, column: int) -> None:
        self.sample, self.column = to_host(model.sample), column
        self.fitted = _propensities(model)[column]

    def chances(self, marked: np.ndarray) -> np.ndarray:
        if marked[self.sample.live][0]:  # So that two levels share one model.
            return 1 - self.chances(~marked & self.sample.live)
        options = {"y_kind": "count", "support": (0, 1)}
        return self._asked(1.0 * marked, options, lambda each, _: each.pdf([1], grid=True), 1)[:, 0]

    def densities(self, own: np.ndarray, values: np.ndarray) -> Float[np.ndarray, "n 1+values"]:
        """At each row's own value, and at these."""

        def query(each: Counterfactual, rows: np.ndarray) -> Any:
            return np.c_[each.pdf(own[rows]), each.pdf(values, grid=True)]

        return self._asked(own, {}, query, 1 + len(values))

    def _asked(self, y: np.ndarray, options: Any, query: Callable[..., Any], width: int) -> Any:
        found = np.full((len(y), width), np.nan)
        if self.sample.x.width > 1 and np.nanstd(y[self.sample.live]):
            if (name := y.tobytes()) not in self.fitted:
                self.fitted[name] = self._fit(y, options)
            for rows, each in in_parts(self.fitted[name]):
                found[rows] = query(each, rows)
        return found

    def _fit(self, y: np.ndarray, options: Any) -> DensityModel:
        x, groups = self.sample.x, self.sample.groups
        columns = x.columns[: self.column] + x.columns[self.column + 1 :]
        if groups is not None:
            options |= {"lags": groups.radius} if groups.radius else {"groups": groups.values}
        model = local_kriging(
            np.delete(np.where(np.isnan(x.with_gaps()), np.nan, x.rows()), self.column, 1),
            y,
            kinds=[each.kind for each in columns],
            levels={k: len(each.levels) for k, each in enumerate(columns) if each.levels},
            weights=self.sample.row_weights * ~np.isnan(y),
            **options,
        )
        return select(model)[0]
