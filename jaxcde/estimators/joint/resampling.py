"""How fitted mixtures move when the rows' weights do, as in a bootstrap draw."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.linear import cholesky, lower_inverse, whitener
from jaxcde.engine.shapes import PerRow
from jaxcde.estimators.joint.experts import Experts, Mixture, moments, points, products, scores
from jaxcde.estimators.joint.training import RIDGE


def moved(experts: Experts, features: Array, y: Array, before: PerRow, after: PerRow) -> Experts:
    """Each normal follows the weight, the mean and the covariance of the rows that it holds."""
    before, after = (weights * (before > 0).sum() / weights.sum() for weights in (before, after))

    def bag(each: Any) -> Any:
        layers, mixtures = each
        z = points(layers, features, y)[None]
        eye, whole = jnp.eye(p := z.shape[1]), (z * before / before.sum() @ z.mT)[0]
        frame = whitener(whole + RIDGE * eye * (1 + whole))
        pairs = products(frame @ z)

        def one(log_weights: Array, whiteners: Array) -> Mixture:
            own = whiteners @ lower_inverse(frame)
            shares = jax.nn.softmax(scores(Mixture(log_weights[None], own[None]), pairs, p), 1)
            old, new = (
                own @ moments(shares * weights, pairs, p)[0] @ own.mT + p * eye
                for weights in (before, after)
            )
            growth = new[:, :1, :1] / old[:, :1, :1]
            back = jax.vmap(cholesky)(old * growth) @ jax.vmap(whitener)(new)
            return Mixture(log_weights + jnp.log(growth[:, 0, 0]), back @ whiteners)

        return tuple(one(*mixture) for mixture in mixtures)

    with jax.default_matmul_precision("highest"):
        return experts._replace(mixtures=lax.map(bag, experts))
