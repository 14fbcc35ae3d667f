"""Adaptive kernels about a smooth trend, which is refitted without each row that is left out."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxcde.data.sample import Sample
from jaxcde.engine.linear import dot
from jaxcde.estimators.adaptive import AdaptiveKernel, Trend, y_knots
from jaxcde.smoothing.learned import assemble_learned, read_learned
from jaxcde.smoothing.metric import Metric, no_mixing
from jaxcde.smoothing.options import Options
from jaxcde.smoothing.smoother import Axis

CENTRES = 256
MAX_ROWS = 4_000_000  # A query holds three arrays of rows by centres.


@jax.custom_jvp
def _matern(squares: Array) -> Array:
    r = jnp.sqrt(5 * squares + 1e-8)
    return (1 + r + r * r / 3) * jnp.exp(-r)


@_matern.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Through the square root, the derivative at a centre would be a ratio of rounding errors.
    r = jnp.sqrt(5 * primals[0] + 1e-8)
    return _matern(*primals), -5 / 6 * (1 + r) * jnp.exp(-r) * tangents[0]


def _inverse_root(matrix: Array) -> Array:
    return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)


class TrendKernel(AdaptiveKernel):
    """The trend is a kernel ridge regression on Matérn bumps at a few of the rows."""

    centres: Array

    def axes(self) -> dict[str, Axis]:
        axes = super().axes()
        return axes | {"x": axes["x"]._replace(share=3 * axes["x"].share)}

    def shape(self) -> dict[str, np.ndarray]:
        x = self.sample.x
        return super().shape() | {
            "trend": np.zeros(x.width),
            "trend_mixing": no_mixing(x),
            "ridge": np.zeros(2),
        }

    def moved_to(self, sample: Sample) -> Self:
        return super().moved_to(sample).replace(centres=sample.spaced(CENTRES))

    def _lengths(self) -> Array:
        return (
            self.axes()["x"].param(0.7 * self.sample.x.width**0.5) - self.params["shape"]["trend"]
        )

    def trend(self, features: Array, targets: Array) -> Trend:
        sample, shape, x, size = (
            self.sample,
            self.params["shape"],
            self.sample.x.values,
            len(self.centres),
        )
        anchors = features[self.centres], x[self.centres]
        metric = Metric(self.axes()["x"], self._lengths(), shape["trend_mixing"], anchors)
        used = jnp.arange(size) < sample.live.sum()

        def bumps(features: Array, x: Array) -> Array:
            return _matern(metric.squares(features)) * jnp.exp(metric.category_scores(x)) * used

        every = jax.vmap(bumps)(features, x)
        whiten = _inverse_root(every[self.centres] * used[:, None] + jnp.diag(1.0001 - used))
        basis, weights = dot(every, whiten.T), sample.shares * sample.size
        # Under this ridge, rounding would let a row predict itself.
        ridge = 0.03 * jnp.exp(2 * shape["ridge"][0]) + 2e-4 + 2e-7 * sample.size
        root = _inverse_root(dot(basis.T * weights, basis) + ridge * jnp.eye(size))
        scores = dot(basis, root.T)  # The hat matrix is scores @ scores.T, times the weights.
        coefficients = dot(weights * targets, scores)
        errors, leverage = targets - dot(scores, coefficients), (scores * scores).sum(1)
        unexplained = jnp.maximum(1 - (basis * basis).sum(1), 0) / ridge
        labels = sample.copies.values
        own = jax.ops.segment_sum(weights, labels, len(x))[labels]

        def inflation(weight: Array, leverage: Array) -> Array:
            return 1 / jnp.maximum(1 - weight * leverage, 1e-6)

        def at(point: Array, here: Array, row: Array | None) -> tuple[Array, Array]:
            local = dot(whiten, bumps(here, point))
            score = dot(root, local)
            level, moved, others = dot(score, coefficients), errors, inflation(own, leverage)
            doubt = 1 + (score * score).sum() + jnp.maximum(1 - (local * local).sum(), 0) / ridge
            if row is not None:  # It would leak through its neighbours' residuals, so refit those.
                pull = own[row] * inflation(own[row], leverage[row])
                here_shared, shared = dot(score, scores[row]), dot(scores, scores[row])
                level, moved = (
                    level - here_shared * pull * errors[row],
                    errors + shared * (pull * errors[row]),
                )
                others = inflation(own * (labels != labels[row]), leverage + shared**2 * pull)
                doubt += here_shared**2 * pull
            # Each residual is from a fit without its own row, rescaled to the doubt at this point.
            ratio = jnp.log(doubt / (others + unexplained)) / 2
            return level, moved * others * jnp.exp(jax.nn.sigmoid(shape["ridge"][1]) * ratio)

        return at

    def prior(self) -> Array:
        return super().prior() + self._spread_cost(self.params["shape"]["trend"])


def trend_kernel(x: Any, y: Any, **options: Unpack[Options]) -> TrendKernel:
    """`adaptive_kernel` about a smooth trend, for responses that x predicts closely.

    Leaving a row out refits the trend exactly, in closed form. That form exists for one row and its
    copies only, so `groups` and `lags` are refused. `bandwidths` is as for `adaptive_kernel`.
    """
    return build_trend(read_learned(x, y, options), options)


def build_trend(sample: Sample, options: Options) -> TrendKernel:
    if sample.groups is not None:
        raise ValueError("trend_kernel cannot leave out `groups` or `lags`. Use adaptive_kernel.")
    if len(sample) > MAX_ROWS:
        raise ValueError(
            f"x has {len(sample):,} rows, and trend_kernel, a part of the default, takes up to "
            f"{MAX_ROWS:,}. Pass a subsample, or `fit` estimator=adaptive_kernel."
        )
    centres = sample.spaced(CENTRES)
    return assemble_learned(TrendKernel, sample, options, y_knots=y_knots(sample), centres=centres)
