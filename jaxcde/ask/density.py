"""The density and the distribution function at given points."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.ask.points import blank, each_law, one_column, shifted, standardised
from jaxcde.data.block import Points
from jaxcde.engine.arrays import real
from jaxcde.engine.compiling import prompt_jit
from jaxcde.engine.tiles import check_size, map_tiles, tile_size
from jaxcde.laws.base import Law
from jaxcde.model import Model

SLACK = 1e-6  # An error in a standardised density that a lattice may make, however small that is.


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


@prompt_jit(3, 4)
def _evaluate(model: Model, x: Points | None, y: Points, grid: bool, question: str) -> Array:
    block, n = model.sample.y, len(model.sample)
    t, missing, infinite = block.standardise(y)

    def answer(law: Law, t: Array, missing: Array, infinite: Array) -> Array:
        if question == "cdf":
            values = law.cdf(t[:, 0])
            values = jnp.clip(values, 0, 1) if model.proper else values
        elif question == "pdf":
            values = jnp.where(infinite, 0, law.over(law.density, t) * jnp.exp(-block.log_scale))
        else:
            size = min(law.chunk, tile_size() // n)
            values = map_tiles(jax.vmap(law.log_density), t, size) - block.log_scale
            values = jnp.where(infinite, -jnp.inf, values)
        return blank(values, missing)

    m, k = 1 if x is None else x.values.size // model.sample.x.width, len(t)
    paired = not grid and m == k > 1
    # On a grid, exact densities are mostly a matrix product, which is quick.
    work = m if paired else min(m * k, m + k + m * k / 64) if question == "pdf" else m * k
    if question != "cdf" and m * k and model.on_lattice(work * n):
        out = _from_lattice(model, x, y, paired, question == "pdf")
        if paired:
            return out
        out = out[0] if x is None or x.single else out
    elif paired:
        return each_law(
            model,
            x,
            lambda law, *row: answer(law, *(a[None] for a in row))[0],
            t,
            missing,
            infinite,
        )
    else:
        out = each_law(model, x, lambda law: answer(law, t, missing, infinite))
    if y.single:
        return out[..., 0]
    return out if grid or x is None or x.single else out.reshape(-1)


def _from_lattice(model: Model, x: Points | None, y: Points, paired: bool, plain: bool) -> Array:
    block = model.sample.y
    (z, bad), (t, missing, infinite) = standardised(model, x), block.standardise(y)
    shape = (len(t),) if paired else (len(z), len(t))
    check_size(math.prod(shape) * real().itemsize)

    def answer(index: Array) -> Array:
        i, j = (index, index) if paired else jnp.divmod(index, len(t))
        term = model.lattice_density(z[i], t[j], SLACK if plain else 0.0)
        term = term._replace(score=term.score - block.log_scale)
        values, limit = (term.value(), 0) if plain else (term.log(), -jnp.inf)
        return blank(jnp.where(infinite[j], limit, values), bad[i] | missing[j])

    return map_tiles(answer, jnp.arange(math.prod(shape)), 2**22).reshape(shape)
