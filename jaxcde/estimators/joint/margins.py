"""The normal scores that a model of each column gives its rows, each without itself."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.distributions import normal
from jaxcde.distributions.answers import jump
from jaxcde.distributions.coupled import score_spans
from jaxcde.engine.arrays import to_device, to_host
from jaxcde.engine.linear import dot, whitener
from jaxcde.engine.programs import padded_size, program
from jaxcde.engine.shapes import Rows
from jaxcde.model import DensityModel, each_row, runnable

SWEEPS = 12


def normal_scores(
    margins: Sequence[DensityModel], rows: Any, y: Sequence[Any], weights: Any
) -> tuple[Float[np.ndarray, "n q"], Float[np.ndarray, "n q"]]:
    """At each margin's y for these rows, with the log-densities there."""
    places = np.arange(padded_size(len(rows), coarse=True))
    weights, places = weights[places % len(rows)] * (places < len(rows)), places % len(rows)
    columns = [
        _left_out(runnable(margin), *to_device((rows[places], own[places])))
        for margin, own in zip(margins, y)
    ]
    low, high, logs = np.nan_to_num(np.stack(to_host(columns), -1))
    if any(margin.sample.y.jumps for margin in margins):
        low = to_host(_imputed(*to_device((low, high, weights))))
    return low[: len(rows)].astype(float), logs[: len(rows)]


@program()
def _left_out(margin: DensityModel, rows: Rows, y: Array) -> Float[Array, "3 rows"]:
    """The ends of each row's span of normal scores, and its log-density."""
    places = jnp.zeros_like(margin.sample.y.values).at[rows].set(y)

    def scorer(model: DensityModel) -> Any:
        at, sample = model.densities(True), model.sample

        def score(row: Array) -> Array:
            density, point = at(sample.x.with_gaps(row), row), places[row, None]
            return jnp.concatenate(
                [*score_spans(*jump(density, sample.y, point, 0)), density.log_pdf(point)]
            )

        return score

    return each_row(margin, scorer, rows).T


@program()
def _imputed(low: Array, high: Array, weights: Array) -> Float[Array, "n q"]:
    """Normal scores within their spans, by Gibbs sweeps under their own covariance.

    Independent ones would weaken the dependence of a column with few values.
    """
    q = low.shape[1]

    def column(k: Array, z: Array) -> Array:
        root = whitener(dot(z.T * weights, z) / weights.sum() + 1e-3 * np.eye(q))
        j = k % q
        precision = jnp.where(k < q, jnp.eye(q)[j], dot(root[:, j], root))
        mean, sd = z[:, j] - dot(z, precision) / precision[j], lax.rsqrt(precision[j])
        span = normal.Span.of((low[:, j] - mean) / sd, (high[:, j] - mean) / sd)
        drawn = mean + sd * span.quantile(jax.random.uniform(jax.random.key(k), (len(z),)))
        return z.at[:, j].set(jnp.clip(drawn, low[:, j], high[:, j]))

    return lax.fori_loop(0, SWEEPS * q, column, (low + high) / 2)
