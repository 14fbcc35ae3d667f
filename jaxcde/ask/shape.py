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
    check_model,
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
    """Local maxima, from left to right and padded with NaN, and their number."""

    locations: Any  # (..., max_count)
    count: Array  # type: ignore[assignment]


class Regions(NamedTuple):
    """Disjoint intervals, from left to right and padded with NaN, and their number."""

    intervals: Any  # (..., max_count, 2)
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

    Several levels add an axis after x's. If the count exceeds `max_count`, the last interval spans
    the rest: ask again with more.
    """
    if not check_model(model).conditional and level is None:
        x, level = None, x
    one_column(model, "hdr", ordered=False)
    intervals, count = regions_at(model, x, read_levels(level, "level", closed=False), max_count)
    return Regions(labelled(model, intervals), count)


def regions_at(model: Model, x: Any, level: Array, max_count: int) -> tuple[Array, Array]:
    """Also at a level of 1, which gives all of y's range."""
    model.sample.y.check_precision("y")
    return _hdr(model, covariates(model, x), level, check_count(max_count, "max_count"))


def _range(model: Model) -> Array:
    (column,) = model.sample.y.columns
    if column.continuous:
        return model.sample.y.support[:, 0]
    return _restore(model, jnp.array([0.0, TURN if column.period else len(column.levels) - 1]))


def _restore(model: Model, t: Array) -> Array:
    return model.sample.y.restore(t[..., None])[..., 0]


@prompt_jit()
def _quantile(model: Model, x: Points | None, q: Array) -> Array:
    levels, (low, high) = q.reshape(-1), _range(model)
    inner = (levels > 0) & (levels < 1)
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
    good = (levels > 0) & (levels <= 1)

    def one(law: Law) -> Any:
        regions = law.regions(jnp.where(good & (levels < 1), levels, 0.5), max_count)
        return jax.tree.map(lambda a: blank(a, ~good).reshape(level.shape + a.shape[1:]), regions)

    intervals, count = each_law(model, x, one)
    whole = jnp.full((max_count, 2), jnp.nan).at[0].set(_range(model))
    answered = (level == 1) & (count > 0)
    intervals = jnp.where(answered[..., None, None], whole, _restore(model, intervals))
    return intervals, jnp.where(answered, 1, count)
