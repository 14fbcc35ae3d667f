"""Additive models of the mean and of the log spread, by ridge regression, once for each fold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.engine.linear import dot, inverse_root
from jaxcde.engine.shapes import PerRow
from jaxcde.engine.tiles import split
from jaxcde.estimators.kriging.terms import (
    CONSTANT,
    LEVEL,
    LINE,
    MISSING,
    RAMP,
    WAVE,
    Terms,
    expand,
)

TILE = 2**22  # Values of terms at a time.
ROUNDING = 1e-5  # The least ridge, as a share of a term's own square.
PASSES = 4  # Least squares, the size of its residuals, and two steps of Huber's.
HUBER = 2.5  # In mean absolute residuals.
NORMAL = (np.pi / 2) ** 0.5  # The standard deviation of normal noise, in those.
SOFTENING = 0.2  # Of that mean, added to a residual's size before its logarithm.
EVIDENCE_STEPS = 7
FREEDOM = 1.5  # Of the prior on a group's variance. The more, the clearer an effect must be.


class Additive(NamedTuple):
    """An axis of length 2 holds the mean of the warped y, and the log of its residuals' size."""

    coefficients: Float[Array, "folds 2 terms"]  # Of the second, centred.
    covariance: Float[Array, "folds terms terms"]  # Of the first, over the noise's variance.
    spreads: Float[Array, "folds 2 d+1"]  # The standard deviation of each effect, and of the sum.
    noise: Float[Array, " folds"]  # That of the residuals, were they normal.


def grams(basis: Array, weights: Float[Array, "folds n"]) -> Float[Array, "folds terms terms"]:
    return dot(basis.T * weights[:, None], basis)


def posterior_root(gram: Array, ridge: Float[Array, " terms"]) -> Array:
    return inverse_root(gram + jnp.diag(ridge + ROUNDING * jnp.diag(gram) + 1e-3))


def _log_size(residuals: Array, typical: Array) -> Array:
    return jnp.log(abs(residuals) + SOFTENING * typical + 1e-6)


def precisions(terms: Terms, basis: Array, gram: Array, weights: PerRow, targets: PerRow) -> Any:
    """One fold's ridge on each group of terms, by MacKay's updates, and the effects' spreads.

    The groups' variances have a heavy-tailed prior, whose scale is learned for lines and for the
    rest. So among many useless columns an effect must be clear, and among useful ones need not be.
    """
    groups, count, d = terms.groups(), weights.sum(), terms.width

    def model(targets: PerRow, _: None) -> tuple[PerRow, Any]:
        targets -= (weights * targets).sum() / count
        moments, total = dot(weights * targets, basis), (weights * targets**2).sum()

        def update(_: Array, state: Any) -> Any:
            precision, usual, _ = state
            ridge = dot(groups, precision.ravel())
            root = posterior_root(gram, ridge)
            own = dot(dot(root, moments), root)
            noise = jnp.maximum(total - dot(own, moments), ROUNDING * total + 1e-12) / count
            explained = (root * root).sum(0) * (ridge + ROUNDING * jnp.diag(gram) + 1e-3)
            both = jnp.stack([jnp.maximum(1 - explained, 0), own**2 / noise])
            freedom, squares = dot(both, groups).reshape(2, 2, d)
            ordinary = jnp.minimum(usual * precision, 1)
            usual = ((ordinary * squares).sum(1, keepdims=True) + 0.1 / count) / (
                (ordinary * freedom).sum(1, keepdims=True) + 0.5
            )
            return (freedom + FREEDOM) / (squares + FREEDOM * usual), usual, own

        first = max(10.0, d)
        start = jnp.full((2, d), first, basis.dtype), jnp.full((2, 1), 1 / first, basis.dtype)
        precision, _, own = lax.fori_loop(0, EVIDENCE_STEPS, update, (*start, 0 * moments))
        residuals = targets - dot(basis, own)
        typical = (weights * abs(residuals)).sum() / count
        return _log_size(residuals, typical), (
            precision.ravel(),
            _spreads(terms, gram, own),
            typical,
        )

    precision, spreads, typical = lax.scan(model, targets, length=2)[1]
    return precision, spreads, NORMAL * typical[0]


def _spreads(terms: Terms, gram: Array, coefficients: Array) -> Float[Array, " d+1"]:
    owners = terms.owners(LINE, RAMP, WAVE, LEVEL, MISSING)
    parts = coefficients[:, None] * jnp.column_stack([owners, terms.kind != CONSTANT])
    products = dot(gram / gram[0, 0], parts)  # The constant is the first term.
    return jnp.sqrt(jnp.maximum((parts * products).sum(0) - products[0] ** 2, 0) + 1e-8)


def fit_additive(
    terms: Terms,
    sample: Sample,
    weights: Float[Array, "folds n"],
    targets: PerRow,
    precision: Array,
) -> Additive:
    rows = sample.x.with_gaps(), weights.T, targets
    tiles, counts = split(rows, TILE // len(terms.kind), "constant"), weights.sum(1)

    def total(function: Callable[..., Any]) -> Any:
        @jax.checkpoint
        def part(tile: Any) -> Any:
            return function(expand(terms, sample.x.columns, tile[0]).basis, tile[1].T, tile[2])

        first = jax.tree.map(lambda leaf: leaf[0], tiles)
        if len(tiles[0]) == 1:
            return part(first)
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, first))
        return lax.scan(lambda s, t: (jax.tree.map(jnp.add, s, part(t)), None), zero, tiles)[0]

    gram, ridge = total(lambda basis, w, _: grams(basis, w)), dot(precision, terms.groups().T)
    root = jax.vmap(jax.vmap(posterior_root, (None, 0)))(gram, ridge)
    covariance = dot(root.mT, root)

    def refine(k: Array, state: Any) -> Any:
        coefficients, typical = state
        limit = jnp.where(k < 2, 1e9, HUBER * typical)[:, None]

        def pulls(basis: Array, weights: Array, targets: PerRow) -> Any:
            mean, log_size = dot(coefficients, basis.T).swapaxes(0, 1)
            residuals = targets - mean
            drawn = jnp.clip(residuals, -limit, limit)
            misses = jnp.stack([drawn, _log_size(residuals, typical[:, None]) - log_size], 1)
            sizes = jnp.minimum(abs(residuals), 3 * limit)
            return dot(misses * weights[:, None], basis), (weights * sizes).sum(1)

        pull, size = total(pulls)
        step = dot(covariance, (pull - ridge * coefficients)[..., None])[..., 0]
        return coefficients + step, size / counts

    coefficients, typical = lax.fori_loop(0, PASSES, refine, (0 * ridge, 0 * counts + 1))
    level = (gram[:, 0] * coefficients[:, 1]).sum(1) / counts
    spreads = jax.vmap(jax.vmap(_spreads, (None, None, 0)), (None, 0, 0))(terms, gram, coefficients)
    noise = NORMAL * typical + 1e-5
    return Additive(coefficients.at[:, 1, 0].add(-level), covariance[:, 0], spreads, noise)
