"""What an effect averages: a function of y at each row, and the model's expectation of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import Block, Points
from jaxcde.data.sample import Sample
from jaxcde.distributions.answers import Local, jump
from jaxcde.distributions.distribution import Distribution, Question
from jaxcde.engine.arrays import to_device, to_host
from jaxcde.engine.programs import over_items, padded, program
from jaxcde.inference.pilot import bumps
from jaxcde.inference.propensity import bandwidth

KNOTS = 128  # Of a cdf that is to be inverted.


class Outcome(NamedTuple):
    """Each function gives a column for each point."""

    observed: Callable[[np.ndarray], Any]  # Of some rows.
    expected: Callable[[Distribution], Any]
    # At a value v, the variance of one row's term is v (unit − v / most).
    unit: Any
    most: Any
    knots: Any = None  # For quantiles, the y at each point.


def mean(sample: Sample) -> Outcome:
    y, levels = sample.y.rows(), sample.y.columns[0].levels
    y = np.array(levels, float)[y.astype(int)] if levels else y
    return Outcome(lambda rows: y[rows], lambda each: np.asarray(each.mean())[:, None], 0.0, np.inf)


_standardise = program()(Block.standardise)


def _standardised(block: Block, points: Points) -> np.ndarray:
    return np.asarray(over_items(lambda p: _standardise(block.bare().unlabelled(), p), points)[0])


def cdf(sample: Sample, points: Points) -> Outcome:
    t = _standardised(sample.y, points)[:, 0]
    t = t + 1e-6 * (1 + abs(t))  # So that a row at the point itself is below it.
    return Outcome(
        lambda rows: sample.y.values[rows] <= t, lambda each: each.cdf(points, grid=True), 1.0, 1.0
    )


def pdf(sample: Sample, points: Points) -> Outcome:
    block, t = sample.y, _standardised(sample.y, points)
    smooth = block.values[sample.live & ~block.at_atoms(block.values).any(1), 0]
    widths = np.log([[bandwidth(smooth - point)] for point in t[:, 0]])

    def kernels(rows: Any) -> Any:
        own = block.bare().unlabelled().replace(values=padded(block.values[rows]))
        values, units = to_host(over_items(lambda p: _bumps(own, *to_device(p)), (widths, t)))
        return values.T[: len(rows)] / block.scale, units / block.scale

    chance = block.counts | bool(block.columns[0].levels) | block.at_atoms(t).any(1)
    return Outcome(
        lambda rows: kernels(rows)[0],
        lambda each: each.pdf(points, grid=True),
        kernels([0])[1],
        np.where(chance, 1, np.inf),
    )


@program()
def _bumps(block: Block, log_widths: Array, points: Array) -> Any:
    return jax.vmap(bumps, (None, 0, 0))(block, log_widths, points)


def knotted_cdf(sample: Sample, weights: np.ndarray) -> Outcome:
    """Just below and at some rows' y, which spread evenly under the weights. So jumps stay."""
    y, block = sample.y.values[:, 0], sample.y
    order = np.argsort(np.where(sample.live, y, np.inf))[: sample.live.sum()]
    running, levels = weights[order].cumsum(), np.sin(np.linspace(0, np.pi / 2, KNOTS)) ** 2
    chosen = order[np.searchsorted(running, levels * running[-1])]
    t, knots = y[chosen], block.rows()[chosen, 0]
    if block.columns[0].levels:
        knots = np.array(block.columns[0].levels, float)[knots.astype(int)]

    def observed(rows: np.ndarray) -> Any:
        return np.stack([y[rows, None] < t, y[rows, None] <= t], 2).reshape(len(rows), -1)

    question, repeated = Question(_either_side, "cdf"), np.diff(t, prepend=-np.inf) == 0
    kept = np.repeat(~repeated, 2)
    return Outcome(
        lambda rows: observed(rows)[:, kept],
        lambda each: np.asarray(each.ask(question, to_device(t[:, None])))[:, kept],
        1.0,
        1.0,
        np.repeat(knots, 2)[kept],
    )


def _either_side(density: Local, response: Block, t: Array) -> Array:
    return jnp.stack(jump(density, response, t, 0), 1).ravel()
