"""Adaptive kernels about a smooth trend, which is refitted without each row that is left out."""

from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace
from jaxcde.engine.linear import dot, inverse_root
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import padded_size
from jaxcde.engine.shapes import Covariates, Data, PerRow, Row, Scalar
from jaxcde.estimators.adaptive import AdaptiveKernel, Trend
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.estimators.learned import Space
from jaxcde.estimators.metric import Metric, features, no_mixing
from jaxcde.estimators.options import Options

CENTRES = 256
MAX_ROWS = 4_000_000  # A fit holds three arrays of rows by centres.
MOST_SCORES = 2**14  # Rows. A model keeps 1 KiB of scores for each.
WIDENING = 3  # The residuals from a trend vary slowly, so their kernel starts so much wider.
LENGTH = 0.7  # Of a bump at the start, for each root of a covariate.
JITTER = 1e-4
RIDGE = 0.03
LEAST_RIDGE, RIDGE_PER_ROW = 2e-4, 2e-7  # Under these, rounding would let a row predict itself.


@jax.custom_jvp
def _matern(squares: Array) -> Array:
    r = jnp.sqrt(5 * squares + 1e-8)
    return (1 + r + r * r / 3) * jnp.exp(-r)


@_matern.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Through the square root, the derivative at a centre would be a ratio of rounding errors.
    r = jnp.sqrt(5 * primals[0] + 1e-8)
    return _matern(*primals), -5 / 6 * (1 + r) * jnp.exp(-r) * tangents[0]


class RidgeFit(NamedTuple):
    """The hat matrix is S @ S.T times the weights, with scores S = bumps @ (root @ whiten).T."""

    metric: Metric
    whiten: Float[Array, "centres centres"]
    root: Float[Array, "centres centres"]
    scores: Float[Array, "n centres"] | None
    coefficients: Float[Array, " centres"]
    errors: PerRow
    leverage: PerRow
    unexplained: PerRow  # What the centres miss of each row's bump, over the ridge.
    own: PerRow  # The weight of each row and its copies.
    ridge: Scalar


class TrendKernel(AdaptiveKernel):
    """The trend is a kernel ridge regression on Matérn bumps at a few of the rows."""

    centres: Float[Array, "centres d"]
    used: Array  # In a small sample, some centres are padding.

    @classmethod
    def basis_for(cls, sample: Sample, given: dict[str, Any]) -> dict[str, Any]:
        if sample.groups is not None:
            raise ValueError(
                "trend_kernel cannot leave out `groups` or `lags`. Use adaptive_kernel."
            )
        if len(sample) > MAX_ROWS:
            raise ValueError(
                f"x has {len(sample):,} rows, and trend_kernel, a part of ensemble, takes up to "
                f"{MAX_ROWS:,}. Pass a subsample, or `fit` estimator=adaptive_kernel."
            )
        if "centres" in given:
            centres = np.reshape(given["centres"], (-1, sample.x.width))[:CENTRES]
            count = len(centres)
            size = padded_size(max(len(centres), min(len(sample), CENTRES)), True)
            centres = centres.take(np.arange(size), 0, mode="clip")
        else:
            count, size = sample.live.sum(), min(padded_size(len(sample), True), CENTRES)
            centres = namespace(sample).asarray(sample.x.values)[sample.spaced(CENTRES)[:size]]
        return super().basis_for(sample, given) | {
            "centres": centres,
            "used": np.arange(size) < count,
        }

    @property
    def basis(self) -> dict[str, Any]:
        return super().basis | {"centres": np.asarray(self.centres)[np.asarray(self.used)]}

    def keys(self) -> dict[str, Bandwidth]:
        keys = super().keys()
        return keys | {"x": keys["x"]._replace(rule=WIDENING * keys["x"].rule)}

    def shape(self) -> dict[str, Any]:
        x = self.sample.x
        return super().shape() | {
            "trend": np.zeros(x.width),
            "trend_mixing": no_mixing(x),
            "ridge": np.zeros(2),
        }

    def _bumps(self, metric: Metric, features: Array, x: Covariates) -> Float[Array, " centres"]:
        levels = metric.category_scores(self.keys()["x"], self.centres, x)
        return _matern(metric.squares(features)) * jnp.exp(levels) * self.used

    def fit_trend(self, space: Space, targets: PerRow) -> RidgeFit:
        sample, shape, size = self.sample, self.params["shape"], len(self.centres)
        anchors = features(sample.x, space.warp, self.centres)
        lengths = self.keys()["x"].param(LENGTH * sample.x.width**0.5) - shape["trend"]
        metric = Metric.of(sample.x, lengths, shape["trend_mixing"], anchors)
        every = jax.vmap(self._bumps, (None, 0, 0))(
            metric, jnp.vstack([anchors, space.rows]), jnp.vstack([self.centres, sample.x.values])
        )
        whiten = inverse_root(every[:size] * self.used[:, None] + jnp.diag(1 + JITTER - self.used))
        basis, weights = dot(every[size:], whiten.T), sample.probabilities * sample.size
        ridge = RIDGE * jnp.exp(2 * shape["ridge"][0]) + LEAST_RIDGE + RIDGE_PER_ROW * sample.size
        root = inverse_root(dot(basis.T * weights, basis) + ridge * jnp.eye(size))
        scores, labels = dot(basis, root.T), sample.copies.values
        coefficients = dot(weights * targets, scores)
        errors, leverage = targets - dot(scores, coefficients), (scores * scores).sum(1)
        unexplained = jnp.maximum(1 - (basis * basis).sum(1), 0) / ridge
        own = jax.ops.segment_sum(weights, labels, len(sample))[labels]
        return RidgeFit(
            metric, whiten, root, scores, coefficients, errors, leverage, unexplained, own, ridge
        )

    def lean(self, fit: RidgeFit) -> RidgeFit:
        return fit._replace(scores=None) if len(self.sample) > MOST_SCORES else fit

    def trend(self, space: Space, fit: RidgeFit) -> Trend:
        labels, scores = self.sample.copies.values, fit.scores
        if scores is None:  # Only a row that is left out needs them. Else the compiler drops this.
            every = jax.vmap(self._bumps, (None, 0, 0))(
                fit.metric, space.rows, self.sample.x.values
            )
            scores = dot(dot(every, fit.whiten.T), fit.root.T)
        rescaling = jax.nn.sigmoid(self.params["shape"]["ridge"][1]) / 2

        def inflation(weight: Array, leverage: Array) -> Array:
            return 1 / jnp.maximum(1 - weight * leverage, 1e-6)

        def at(x: Covariates, here: Array, row: Row | None) -> tuple[Scalar, PerRow]:
            local = dot(fit.whiten, self._bumps(fit.metric, here, x))
            score = dot(fit.root, local)
            level = dot(score, fit.coefficients)
            errors = fit.errors
            others = inflation(fit.own, fit.leverage)
            doubt = (
                1 + (score * score).sum() + jnp.maximum(1 - (local * local).sum(), 0) / fit.ridge
            )
            if row is not None:  # It would leak through its neighbours' residuals, so refit those.
                pull = fit.own[row] * others[row]
                here_shared, shared = dot(score, scores[row]), dot(scores, scores[row])
                level -= here_shared * pull * fit.errors[row]
                errors += shared * (pull * fit.errors[row])
                others = inflation(
                    fit.own * (labels != labels[row]), fit.leverage + shared**2 * pull
                )
                doubt += here_shared**2 * pull
            # Each residual is from a fit without its own row, rescaled to the doubt at this point.
            return level, errors * others * jnp.exp(
                rescaling * jnp.log(doubt / (others + fit.unexplained))
            )

        return at

    def prior(self) -> Scalar:
        return super().prior() + self._spread_cost(self.params["shape"]["trend"])


@usual_modes()
def trend_kernel(x: Data, y: Data, **options: Unpack[Options]) -> TrendKernel:
    """`adaptive_kernel` about a smooth trend, for responses that x predicts closely.

    Leaving a row out refits the trend exactly, in closed form. That form exists for one row and its
    copies only, so `groups` and `lags` are refused. `bandwidths` is as for `adaptive_kernel`.
    """
    return TrendKernel.recorded(TrendKernel.read(x, y, options), options)
