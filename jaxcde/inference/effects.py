"""The distribution of y in the population, were one covariate set to the same value in every row.

The model's answers are averaged over the rows, and the left-out residuals of the rows at that value
are added with inverse-propensity weights. An error in one model then counts only times the error in
the other, and what remains is a sum of independent terms, which multipliers can draw.
"""

import statistics
import warnings
from typing import Any

import numpy as np
from jax import Array

from jaxcde.data.arguments import check_count, choose, read_levels
from jaxcde.data.reading import read
from jaxcde.data.sample import Sample
from jaxcde.distributions.answers import whole_range
from jaxcde.engine.arrays import plain, to_device, to_host
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import padded, program
from jaxcde.engine.shapes import Data
from jaxcde.engine.tiles import check_size
from jaxcde.inference import outcomes
from jaxcde.inference.bootstrap import Scheme, check_scheme
from jaxcde.inference.counterfactual import in_parts
from jaxcde.inference.curves import Band, Labels, across, choose_curve, columns_of
from jaxcde.inference.deviations import POOLS, noise
from jaxcde.inference.limits import Differences, Grid, Means, Quantiles, possible
from jaxcde.inference.outcomes import Outcome
from jaxcde.inference.propensity import Balance, balance
from jaxcde.model import DensityModel, Model, brief, check_density


@usual_modes()
def effect(
    key: Array,
    model: Model,
    column: Any,
    values: Data,
    y: Data = None,
    of: str = "mean",
    against: Any = None,
    level: Any = 0.95,
    *,
    draws: int = 1000,
    scheme: Scheme = "exponential",
    uniform: bool = True,
) -> Band:
    """A band for y in the population, with `column` set to each of the `values` in every row.

    `of` is "mean", "cdf", "pdf" or "quantile" (y then holds the levels). With `against`, it is the
    difference from that value of the column. The band holds at all values and all y at once, or
    with `uniform=False` at each by itself. Where part of the population has no like rows at a
    value, it warns, and the band there is unbounded. It fits a model of the column given the other
    covariates, so like `fit` it cannot be traced.
    """
    model, of = check_density(model), choose("of", of, ("mean", "cdf", "quantile", "pdf"))
    if not plain(key, model, values, y, against, level):
        raise ValueError("effect fits a model of the column, so like fit it cannot be traced.")
    sample, level = to_host(model.sample), read_levels(level, "level", closed=False)
    if level.ndim:
        raise ValueError(f"level has shape {level.shape}. Pass one number.")
    options = check_count(draws, "draws"), check_scheme(scheme)
    points = _checked_points(model, y, choose_curve(model, of, [of]))
    k, settings, shape = _settings(sample, column, values, against)
    axis = columns_of(values, sample.x.columns[k : k + 1], sample.x.names("x")[k : k + 1])
    balanced = balance(model, k, settings)
    _warn(balanced, axis, against)

    if of == "quantile":
        outcome = outcomes.knotted_cdf(sample, abs(balanced.weights).sum(0) + sample.probabilities)
    else:
        outcome = outcomes.mean(sample) if of == "mean" else getattr(outcomes, of)(sample, points)
    means, smoothed = _averages(model, k, settings, balanced, outcome)
    curves: list[Any] = [means, means._replace(estimate=smoothed)]
    if of == "quantile":
        support = np.asarray(whole_range(sample.y))
        curves = [Quantiles(curve, outcome.knots, points, support) for curve in curves]
    if against is not None:
        curves = [Differences(curve, settings[:-1] == settings[-1]) for curve in curves]

    critical = statistics.NormalDist().inv_cdf((1 + float(level)) / 2)
    if uniform:
        terms = padded(curves[0].terms.reshape(POOLS, -1), 1)
        count = np.int32(min(sample.units().max() + 1, POOLS))
        extremes = _extremes(key, *to_device((terms, count)), *options)
        critical = max(float(np.quantile(extremes, level)), critical)
    lower, upper = np.stack([curve.limits(critical) for curve in curves], 1)
    name, shape = sample.y.names("y")[0], shape + _shape(sample, y, of)
    parts = (part.reshape(shape) for part in (curves[0].estimate, lower.min(0), upper.max(0)))
    title = f"{of} of {name}" + f", less that at {next(iter(axis))} = {against}" * (
        against is not None
    )
    return Band(*to_device(tuple(parts))).labelled(Labels(title, (axis, *across(model, y, of))))


def _shape(sample: Sample, y: Data, of: str) -> tuple[int, ...]:
    return (
        () if of == "mean" else np.shape(y) if of == "quantile" else sample.y.points(y, "y").shape
    )


def _checked_points(model: DensityModel, y: Data, of: str) -> Any:
    block = model.sample.uncensored("effect").y
    if block.width > 1 or not model.sample.x.width:
        raise ValueError("effect needs a model of one response, given covariates.")
    if of != "pdf":
        block.check_ordered(of)
        if block.columns[0].period:
            raise ValueError("y is periodic, so only its density has a band. Pass of='pdf'.")
    if of == "mean":
        block.check_numeric(of)
        if y is not None:
            raise ValueError("A mean takes no y. Leave y out, or pass of='cdf' or 'quantile'.")
        return None
    if of == "quantile":
        points = numbers = read_levels(y, "y", closed=False).reshape(-1)
    else:
        numbers = (points := block.points(y, "y").as_rows()).values
    if not numbers.size or np.isnan(numbers).any():
        raise ValueError("y is empty, or holds a missing value. Pass the points for the band.")
    return points


def _settings(sample: Sample, column: Any, values: Data, against: Any) -> Any:
    """The column's position; its standardised values, with any `against` last; and their shape."""
    k, *others = sample.x.positions(column, "column")
    if others:
        raise ValueError(f"column={column!r} names several. Pass one.")
    own, basis, found = sample.x.columns[k : k + 1], sample.x.basis, []
    for name, given in {"values": values, "against": against}.items():
        if name == "values" or given is not None:
            found.append(read(given, name, own).encode(own, name)[:, 0])
            known = np.isfinite(found[-1]) & ((found[-1] >= 0) | (not own[0].levels))
            if not known.all() or not len(known) or (name == "against" and len(known) > 1):
                raise ValueError(
                    f"{name} must be {'one value' if name == 'against' else 'values'} that "
                    f"{sample.x.names('x')[k]} can take, with none missing, not {given!r}."
                )
    settings = (np.concatenate(found) - basis["centre"][k]) / basis["scale"][k]
    return k, settings, read(values, "values", own).shape[:1]


def _warn(balanced: Balance, axis: dict[str, Any], against: Any) -> None:
    ((name, values),) = axis.items()
    places = [
        f"{name} = {value} ({share:.0%})"
        for value, share, good in zip([*values, against], balanced.lacking, balanced.overlaps)
        if not good
    ]
    if places:
        warnings.warn(
            f"The groups do not overlap: a share of the population has next to no rows like it at "
            f"{brief(places)}. There the estimate is an extrapolation, and the band is unbounded. "
            "Ask about other values, or fit only the kinds of row that occur at each.",
            stacklevel=4,
        )


def _averages(
    model: DensityModel, column: int, settings: np.ndarray, balanced: Balance, outcome: Outcome
) -> tuple[Means, Grid]:
    """With a second estimate, which takes the curve about each value from the rows alone."""
    sample = to_host(model.sample)
    shares, pool, weights = sample.probabilities, sample.units() % POOLS, balanced.weights

    def pooled(terms: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        cells = pool[rows, None] * terms.shape[1] + np.arange(terms.shape[1])
        return np.bincount(cells.ravel(), terms.ravel(), POOLS * terms.shape[1]).reshape(POOLS, -1)

    width = outcome.observed(np.arange(1)).shape[1]
    check_size(4 * 8 * POOLS * len(settings) * width)
    answers, residuals = np.zeros((2, POOLS, len(settings), width))
    shifts, alone = np.zeros((2, len(settings), width))
    for rows, distribution in in_parts(model):
        observed = np.asarray(outcome.observed(rows), float)
        own = None if balanced.exact else np.asarray(outcome.expected(distribution))
        for j, value in enumerate(settings):
            there = np.asarray(outcome.expected(distribution.at(column, value)), float)
            fitted = there if own is None else own
            answers[:, j] += pooled(shares[rows, None] * there, rows)
            weighted = weights[j, rows, None] * (observed - fitted)
            residuals[:, j] += pooled(weighted, rows)
            alone[j] += (weighted**2).sum(0)
            shifts[j] += weights[j, rows] @ (fitted - there)
    population, stand_ins = pooled(shares[:, None])[..., None], pooled(weights.T)[..., None]
    average, correction = answers.sum(0) / population.sum(), residuals.sum(0)
    influence = answers - population * average + residuals - stand_ins * correction
    freedom = (stand_ins**2).sum(0) ** 2 / ((stand_ins**4).sum(0) + 1e-300)
    first, second = (possible(average + correction + each, outcome) for each in (0, shifts))
    squares = (weights**2).sum(1, keepdims=True)
    if sample.groups is not None:  # Rows that move together count for less.
        together = ((residuals - stand_ins * correction) ** 2).sum((0, 2))
        squares *= np.maximum(together / (alone.sum(1) + 1e-300), 1)[:, None]
    elif np.any(outcome.unit):  # Anscombe's scale allows for the error in the variance.
        freedom = np.full_like(freedom, len(sample))
    return Means(first, influence, squares, freedom * balanced.overlaps[:, None], outcome), second


@program(3, 4)
def _extremes(key: Array, terms: Array, count: Array, draws: int, scheme: Scheme) -> Array:
    return abs(noise(key, draws, POOLS, count, scheme) @ terms).max(1)
