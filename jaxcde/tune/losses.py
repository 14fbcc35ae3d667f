"""Leave-one-out losses."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.ask.points import check_model
from jaxcde.data.block import REMOTE, TURN, Block
from jaxcde.data.reading import as_array
from jaxcde.engine.arrays import traced
from jaxcde.engine.pytree import same_structure
from jaxcde.engine.tiles import map_items
from jaxcde.model import Model


def loo_loss(
    params: Any,
    model: Model,
    *,
    criterion: str = "likelihood",
    robust: bool = True,
    rows: Any = None,
) -> Array:
    """The mean leave-one-out negative log-likelihood of `model` at `params`, in y's units.

    A regression gets the mean squared error. `criterion="least_squares"` gives a density the
    integrated-squared-error form, the mean of ∫f² − 2f(Yᵢ|Xᵢ).

    With `robust`, no single row, tie or copy can drive it: copies are left out together, a tie is
    scored no finer than it was recorded, and a thin, heavy tail bounds what an outlier costs.
    `robust=False` is the plain criterion of R's np. `rows` scores only the rows at those positions,
    each against all the data, for training on mini-batches.

    >>> import jaxcde as cde
    >>> model = cde.double_kernel([0, 1, 2, 3], [0, 2, 1, 3])
    >>> loss, grads = jax.value_and_grad(cde.loo_loss)(model.params, model)
    """
    if criterion not in ("likelihood", "least_squares"):
        raise ValueError(
            f"criterion={criterion!r} is unknown. Pass 'likelihood' or 'least_squares'."
        )
    if not same_structure(params, check_model(model).params):
        raise ValueError("params must be laid out as model.params is. It is not `bandwidths`.")
    if rows is not None:
        rows = as_array(rows, "rows")
        fits = traced(rows) or (rows.size and 0 <= rows.min() <= rows.max() < len(model.sample))
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or not fits:
            raise ValueError(f"rows must be a vector of positions below {len(model.sample)}.")
    return _loss(model.replace(params=params), rows, criterion, bool(robust))


@jax.jit(static_argnums=(2, 3))
def _loss(model: Model, rows: Array | None, criterion: str, robust: bool) -> Array:
    chosen = jnp.arange(len(model.sample)) if rows is None else rows
    losses = row_losses(model, model.left_out(robust, rows), chosen, criterion, robust)
    return average(losses, row_shares(model, robust)[chosen], model)


def row_losses(model: Model, left_out: Array, rows: Array, criterion: str, robust: bool) -> Array:
    block, penalty = model.sample.y, model.penalty() if robust else 0.0
    if model.regression:
        return ((left_out**2 + penalty) * block.scale**2).sum(1)
    if criterion == "least_squares":
        losses = _roughness(model, rows, robust) - 2 * jnp.exp(left_out) + penalty
        return losses * jnp.exp(-block.log_scale)
    return (
        penalty + block.log_scale - (with_heavy_tail(left_out, model, rows) if robust else left_out)
    )


def row_shares(model: Model, robust: bool) -> Array:
    x = model.sample.x
    smooth = np.array([column.continuous and robust for column in x.columns], bool)
    return model.sample.shares * ~(smooth & (abs(x.values) > REMOTE)).any(1)


def average(losses: Array, shares: Array, model: Model) -> Array:
    # A row without weight may have no finite loss, but its weight still has a derivative.
    losses = jnp.where((shares == 0) & ~jnp.isfinite(losses), 0, losses)
    total = jnp.where(shares.sum() == 0, 1, shares.sum())
    return (shares * losses).sum() / total * jnp.where(model.sample.valid, 1, jnp.nan)


def with_heavy_tail(log_density: Array, model: Model, rows: Array) -> Array:
    """Mix in as much of a Cauchy density as a fraction of one row weighs."""
    share = 0.5 / model.sample.size
    tail = jnp.log(share) + _log_cauchy(model.sample.y)[rows]
    return jnp.logaddexp(jnp.log1p(-share) + jnp.maximum(log_density, -1e30), tail)


def _log_cauchy(block: Block) -> Array:
    smooth = np.array([column.continuous for column in block.columns])
    flat = np.array([len(column.levels) or TURN for column in block.columns])
    return -jnp.where(smooth, jnp.log1p(block.values**2) + math.log(math.pi), np.log(flat)).sum(1)


def _roughness(model: Model, rows: Array, robust: bool) -> Array:
    """∫f² for each left-out law. A plain density has the one term, as is usual."""
    x, laws = model.sample.x.values, model.laws(robust)
    if not model.conditional:
        return laws(x[0]).roughness()
    return map_items(lambda row: laws(x[row], row).roughness(), rows)
