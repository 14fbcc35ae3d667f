"""The density and the distribution function at given points."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.ask.points import blank, each_x, one_column, shifted
from jaxcde.data.block import Points
from jaxcde.engine.tiles import map_tiles, tile_size
from jaxcde.laws.base import Law
from jaxcde.model import Model


def pdf(model: Model, x: Any, y: Any = None, grid: bool = False) -> Array:
    """The density f(y|x), or the probability of a discrete y.

    x and y pair row by row, and a single row repeats. With `grid`, every x meets every y, giving
    shape (m, k). A `kernel_density` takes no y.
    """
    return _evaluate(model, *_read(model, x, y, grid), "pdf")


def log_pdf(model: Model, x: Any, y: Any = None, grid: bool = False) -> Array:
    """The logarithm of `pdf`, which stays finite where that underflows.

    It is -inf where a raw form is not positive.
    """
    return _evaluate(model, *_read(model, x, y, grid), "log_pdf")


def cdf(model: Model, x: Any, y: Any = None, grid: bool = False) -> Array:
    """The integral of `pdf` up to y, with the same shapes."""
    arguments = _read(model, x, y, grid)
    one_column(model, "cdf")
    return _evaluate(model, *arguments, "cdf")


def _read(model: Model, x: Any, y: Any, grid: bool) -> tuple[Points | None, Points, bool]:
    x, y = shifted(model, x, y)
    if model.regression:
        model.laws()
    y = model.sample.y.points(y, "y" if model.conditional else "x")
    if x is not None and not grid:
        m, k = x.values.size // model.sample.x.width, y.values.size // model.sample.y.width
        if m != k and 1 not in (m, k):
            raise ValueError(
                f"x has {m} rows (shape {x.values.shape}) and y has {k} (shape {y.values.shape}). "
                "They pair row by row. Pass grid=True for every pair."
            )
    return x, y, bool(grid)


@jax.jit(static_argnums=(3, 4))
def _evaluate(model: Model, x: Points | None, y: Points, grid: bool, question: str) -> Array:
    block, laws = model.sample.y, model.laws()
    t, missing, infinite = block.standardise(y)

    def answer(law: Law, t: Array, missing: Array, infinite: Array) -> Array:
        if question == "cdf":
            values = law.cdf(t[:, 0])
            values = jnp.clip(values, 0, 1) if model.proper else values
        elif question == "pdf":
            values = jnp.where(infinite, 0, law.over(law.density, t) * jnp.exp(-block.log_scale))
        else:
            size = min(law.chunk, tile_size() // len(model.sample))
            values = map_tiles(jax.vmap(law.log_density), t, size) - block.log_scale
            values = jnp.where(infinite, -jnp.inf, values)
        return blank(values, missing)

    m = 1 if x is None else x.values.size // model.sample.x.width
    if not grid and m == len(t) > 1:
        return each_x(
            model,
            x,
            lambda z, *row: answer(laws(z), *(part[None] for part in row))[0],
            *(t, missing, infinite),
        )
    out = each_x(model, x, lambda z: answer(laws(z), t, missing, infinite))
    if y.single:
        return out[..., 0]
    return out if grid or x is None or x.single else out.reshape(-1)
