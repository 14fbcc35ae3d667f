"""The training rows as the folds see them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.sample import GOLDEN, Sample
from jaxcde.engine.linear import dot
from jaxcde.engine.problem import Labels
from jaxcde.engine.shapes import PerRow, Rows
from jaxcde.engine.tiles import map_tiles
from jaxcde.estimators.kriging.additive import TILE, Additive
from jaxcde.estimators.kriging.mixture import Nodes
from jaxcde.estimators.kriging.neighbours import ANCHORS, BLOCK, NEIGHBOURS
from jaxcde.estimators.kriging.response import ResponseScale
from jaxcde.estimators.kriging.spans import Pilot, Working, working
from jaxcde.estimators.kriging.terms import (
    LEVEL,
    LINE,
    MISSING,
    RAMP,
    WAVE,
    Expansion,
    Terms,
    expand,
)

FOLDS = 3


def fold_weights(sample: Sample) -> Float[Array, "folds n"]:
    """Without each fold. A sample too small to spare one keeps a trace of it."""
    kept = sample.folds(FOLDS) != np.arange(FOLDS)[:, None]
    weights = sample.probabilities * sample.distinct_size
    return weights * jnp.where(kept, 1, 1e-3 * ((weights * kept).sum(1, keepdims=True) <= 0))


def responses(sample: Sample, terms: Terms, scale: ResponseScale, pilot: Pilot | None) -> Working:
    """In their `targets`, outliers are drawn in."""
    points = scale(sample.y.values)[:, 0]
    rows = Working(points, jnp.ones_like(points), points)
    if pilot is not None:

        def means(x: Array) -> PerRow:
            return dot(expand(terms, sample.x.columns, x).basis, pilot.coefficients)

        fitted = map_tiles(means, sample.x.with_gaps(), TILE // len(terms.kind))
        spans = scale(sample.spans[..., None])[..., 0]
        rows = working(pilot, fitted, spans, points, sample.strata())
    return rows._replace(targets=jnp.clip(rows.targets, *scale.limits))


def features_of(terms: Terms, expansion: Expansion, coefficients: Float[Array, "2 terms"]) -> Array:
    """`expand`'s features, each column's effect, and the additive mean and log spread."""
    effects = coefficients[0][:, None] * terms.owners(LINE, RAMP, WAVE, LEVEL, MISSING)
    learned = dot(expansion.basis, jnp.hstack([effects, coefficients.T]))
    return jnp.concatenate([expansion.features, learned], -1)


class Arranged(NamedTuple):
    """The rows, shuffled so that the first few, and those that win a tie, span y evenly."""

    features: Float[Array, "folds n features"]
    responses: Working
    curvature: Array  # Of the scale of y.
    weights: PerRow
    source: Rows  # Each one's position in the sample.
    copies: Labels
    groups: Labels | None
    nodes: Nodes

    def without(self, sample: Sample, row: Any, robust: bool) -> PerRow:
        weights = self.weights
        if row is None:
            return weights
        gone = self.copies.values == sample.copies.values[row] if robust else self.source == row
        if self.groups is not None and sample.groups is not None:
            gone |= ~self.groups.apart(sample.groups.values[row], self.groups.values)
        return jnp.where(gone, 0, weights)


def arrange(
    sample: Sample, terms: Terms, scale: ResponseScale, y: Working, additive: Additive
) -> Arranged:
    count, size = sample.live.sum(), max(-(-len(sample) // BLOCK) * BLOCK, 2 * NEIGHBOURS)
    steps, ranking = np.arange(size, dtype="uint32"), sample.ranking()
    ranks = jnp.argsort(jnp.where(steps < count, (steps * GOLDEN + 2**31) >> 1, np.uint32(2**31)))
    live = ranks < count
    source = ranking[jnp.where(live, ranks, 0)]

    def features(rows: Rows) -> Array:
        expansion = expand(terms, sample.x.columns, sample.x.with_gaps(rows))
        return jax.vmap(features_of, (None, None, 0), 1)(terms, expansion, additive.coefficients)

    weights = (sample.probabilities * sample.distinct_size)[source] * live
    return Arranged(
        map_tiles(features, source, TILE // len(terms.kind)).swapaxes(0, 1),
        Working(*(part[source] for part in y)),
        scale.curvature,
        weights,
        source,
        Labels(sample.copies.values[source]),
        sample.groups and sample.groups.replace(values=sample.groups.values[source]),
        Nodes.of(y.draws, sample.live, y.draws[source[:ANCHORS]], weights[:ANCHORS]),
    )
