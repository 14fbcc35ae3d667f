"""One fold's parameters and rows, and what it knows at an x."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.columns import Column
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import PerRow, Rows, Scalar
from jaxcde.estimators.kriging.additive import Additive
from jaxcde.estimators.kriging.mixture import Local
from jaxcde.estimators.kriging.neighbours import ANCHORS, FAR, Covariance, Metric, krige, nearest
from jaxcde.estimators.kriging.rows import Arranged, features_of
from jaxcde.estimators.kriging.terms import EFFECT, Expansion, Terms, layout

MIXING_RATE = 0.3  # An entry of the bandwidth matrix, for a parameter of 1.
STEEPEST = 12.0  # The log of the largest rate.
# So that no rounding error is scaled up to a feature: an effect's least spread over the noise's,
# and that of an additive model.
FAINT_EFFECT, FAINT_MODEL = 0.02, 0.03


class Fold(NamedTuple):
    additive: Additive
    metric: Metric
    covariance: Covariance
    features: Float[Array, "n features"]
    norms: PerRow

    @classmethod
    def of(
        cls,
        columns: Sequence[Column],
        log_lengths: Array,
        shape: dict[str, Array],
        additive: Additive,
        features: Array,
    ) -> "Fold":
        """A column's views share its rate."""
        (owners, views), spreads = layout(columns), additive.spreads
        present = np.zeros(shape["views"].shape, bool)
        present[owners, views] = True
        shares = jax.nn.log_softmax(jnp.where(present, 2 * shape["views"], -FAR)) / 2
        logs = jnp.append(shares[owners, views] - log_lengths[owners], -log_lengths[-2:])
        effects = spreads[0, :-1] + FAINT_EFFECT * additive.noise
        units = [jnp.ones((views != EFFECT).sum()), effects, spreads[:, -1] + FAINT_MODEL]
        rates = jnp.exp(jnp.minimum(logs, STEEPEST)) / jnp.concatenate(units)
        metric = Metric(rates, MIXING_RATE * shape["mixing"])
        covariance = Covariance(*shape["covariance"])
        return cls(additive, metric, covariance, features, metric.norms(features))

    def view(self, terms: Terms, x: Expansion) -> "View":
        additive, here = self.additive, features_of(terms, x, self.additive.coefficients)
        return View(
            self.metric,
            self.covariance,
            here,
            squares=self.metric.squares(here, self.features, self.norms),
            apart=[(self.features[:ANCHORS, k] - here[k]) ** 2 for k in (-2, -1)],
            leverage=jnp.maximum(dot(dot(x.basis, additive.covariance), x.basis), 0),
            doubt=dot(x.doubt, additive.spreads[0, :-1] ** 2),
            noise=additive.noise,
        )

    def at(
        self, terms: Terms, rows: Arranged, x: Expansion, weights: PerRow, tuning: bool
    ) -> Local:
        return self.view(terms, x).local(self.features.__getitem__, rows, weights, tuning)


class View(NamedTuple):
    """A fold from one x. Products give this for all folds sooner than one could be picked out."""

    metric: Metric
    covariance: Covariance
    here: Float[Array, " features"]
    squares: PerRow
    apart: list[Array]  # From each anchor, in the additive mean and spread.
    leverage: Scalar
    doubt: Scalar
    noise: Scalar

    def local(
        self, features_at: Callable[[Rows], Array], rows: Arranged, weights: PerRow, tuning: bool
    ) -> Local:
        # In a search, a gradient through all these would double the cost of a step.
        here, squares = self.here, lax.stop_gradient(self.squares) if tuning else self.squares
        chosen = nearest(jnp.where(weights > 0, -lax.stop_gradient(squares), -FAR))
        features = features_at(chosen)
        tame, information, targets = (part[chosen] for part in rows.responses)
        steps, weighed = self.metric(features - here), weights[chosen] * information
        models = features[:, -2:], here[-2:], self.noise
        squares = jnp.maximum(squares[:ANCHORS], 0)
        shares = weights[:ANCHORS] / (weights[:ANCHORS].sum() + 1e-12)
        kriged = krige(self.covariance, steps, weighed, tame, *models, tuning)
        return Local(
            kriged=kriged._replace(weights=kriged.weights / information),
            targets=targets,
            slides=here[-2] - features[:, -2],
            anchors=[squares / (dot(shares, squares) + 1e-9), *self.apart],
            weights=shares,
            log_size=here[-1],
            leverage=self.leverage,
            doubt=self.doubt,
            noise=self.noise,
            curvature=rows.curvature,
        )
