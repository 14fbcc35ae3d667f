"""Points of the response: quantiles, draws, modes and regions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.ask.points import (
    blank,
    check_count,
    covariates,
    each_law,
    labelled,
    one_column,
    read_levels,
    shifted,
)
from jaxcde.data.block import TURN, Points
from jaxcde.engine.arrays import epsilon, real
from jaxcde.engine.compiling import prompt_jit
from jaxcde.engine.tiles import check_size
from jaxcde.laws.base import Law
from jaxcde.model import Model


class Modes(NamedTuple):
    locations: Any  # (..., max_count), from left to right, then NaN.
    count: Array  # type: ignore[assignment]


class Regions(NamedTuple):
    intervals: Any  # (..., max_count, 2), from left to right, then NaN.
    count: Array  # type: ignore[assignment]


def quantile(model: Model, x: Any, q: Any = None) -> Any:
    """The y at which `cdf` reaches each level in q, with shape (m, k).

    It is not clamped to the data, and it differentiates implicitly. A raw form answers for its
    positive part, normalised.
    """
    x, q = shifted(model, x, q)
    one_column(model, "quantile")
    model.sample.y.check_precision("y")
    return labelled(model, _quantile(model, x, read_levels(q, "q")))


def sample(key: Array, model: Model, x: Any = None, shape: int | Sequence[int] = ()) -> Any:
    """Draws of y given each x, with shape (*shape, m), and a last axis for a vector y."""
    points = covariates(model, x)
    model.sample.y.check_precision("y")
    sizes = np.atleast_1d(shape)
    if sizes.ndim > 1 or (sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 0)):
        raise ValueError(f"shape must hold whole numbers, not {shape!r}.")
    return labelled(model, _sample(key, model, points, tuple(sizes.tolist())))


def modes(model: Model, x: Any = None, max_count: int = 8) -> Modes:
    """The local maxima of the density given x, and their number.

    If there are more than `max_count`, the highest are returned. A bump under a millionth of the
    highest does not count.
    """
    points = covariates(model, x)
    one_column(model, "modes", ordered=False)
    model.sample.y.check_precision("y")
    locations, count = _modes(model, points, check_count(max_count, "max_count"))
    return Modes(labelled(model, locations), count)


def hdr(model: Model, x: Any, level: Any = None, max_count: int = 8) -> Regions:
    """The highest-density region: the shortest union of intervals with a mass of `level`.

    Several levels add an axis after x's. If the count exceeds `max_count`, ask again with more.
    """
    x, level = shifted(model, x, level)
    one_column(model, "hdr", ordered=False)
    model.sample.y.check_precision("y")
    level = read_levels(level, "level", closed=False)
    intervals, count = _hdr(model, x, level, check_count(max_count, "max_count"))
    return Regions(labelled(model, intervals), count)


def _restore(model: Model, t: Array) -> Array:
    return model.sample.y.restore(t[..., None])[..., 0]


@prompt_jit()
def _quantile(model: Model, x: Points | None, q: Array) -> Array:
    block, levels = model.sample.y, q.reshape(-1)
    inner, (column,) = (levels > 0) & (levels < 1), block.columns
    if column.continuous:
        low, high = block.support[:, 0]
    else:
        low, high = _restore(
            model, jnp.array([0.0, TURN if column.period else len(column.levels) - 1])
        )
    ends = jnp.where(levels == 0, low, jnp.where(levels == 1, high, jnp.nan))

    def one(law: Law) -> Array:
        found = _restore(model, law.quantile(jnp.where(inner, levels, 0.5)))
        return jnp.where(inner, found, ends).reshape(q.shape)

    return each_law(model, x, one)


@jax.jit(static_argnums=3)
def _sample(key: Array, model: Model, x: Points | None, shape: tuple[int, ...]) -> Array:
    block = model.sample.y
    m = 1 if x is None else x.values.size // model.sample.x.width
    size = (m, math.prod(shape), block.width)
    check_size(math.prod(size) * real().itemsize)
    uniforms = jax.random.uniform(key, size, minval=epsilon() / 4)
    draws = each_law(model, x, lambda law, u: block.restore(law.draw(u)), uniforms)
    draws = jnp.moveaxis(draws, -2, 0)
    draws = draws.reshape(shape + draws.shape[1:])
    return draws[..., 0] if block.width == 1 else draws


@prompt_jit(2)
def _modes(model: Model, x: Points | None, max_count: int) -> tuple[Array, Array]:
    locations, count = each_law(model, x, lambda law: law.modes(max_count))
    return _restore(model, locations), count


@prompt_jit(3)
def _hdr(model: Model, x: Points | None, level: Array, max_count: int) -> tuple[Array, Array]:
    levels = level.reshape(-1)
    good = (levels > 0) & (levels < 1)

    def one(law: Law) -> Any:
        regions = law.regions(jnp.where(good, levels, 0.5), max_count)
        return jax.tree.map(lambda a: blank(a, ~good).reshape(level.shape + a.shape[1:]), regions)

    intervals, count = each_law(model, x, one)
    return _restore(model, intervals), count
