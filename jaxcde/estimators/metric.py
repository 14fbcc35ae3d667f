"""A learned distance between covariates."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.block import REMOTE, TURN, Block
from jaxcde.distributions.warp import Warp
from jaxcde.engine.linear import dot
from jaxcde.engine.pytree import Pytree
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.kernels.product import NARROW, ProductKernel

MIXED = 32  # With more features than this, the bandwidth matrix is diagonal.
MIXING_RATE = 0.3  # An entry off the diagonal, for a parameter of 1.


def owners(block: Block) -> np.ndarray:
    """The column behind each feature. A periodic column has two, and a category none."""
    kinds = [(k, column) for k, column in enumerate(block.columns) if not column.levels]
    turns = [k for k, column in kinds if column.period]
    return np.array([k for k, column in kinds if column.continuous] + turns + turns, int)


def no_mixing(block: Block) -> np.ndarray:
    size = len(owners(block))
    return np.zeros((size, size) if 1 < size <= MIXED else (0, 0))


def features(block: Block, warp: Warp, points: Float[Array, "*m d"]) -> Float[Array, "*m features"]:
    """Warped continuous columns, then the circles of periodic ones. A constant column gives 0."""
    plain = np.flatnonzero([column.continuous for column in block.columns])
    turns = np.flatnonzero([bool(column.period) for column in block.columns])
    warped = warp(jnp.clip(points, -REMOTE, REMOTE)) * (block.ties.gap > 0)
    angles = points[..., turns] * (2 * np.pi / TURN)
    return jnp.concatenate([warped[..., plain], jnp.cos(angles), jnp.sin(angles)], -1)


class Metric(Pytree):
    """A full bandwidth matrix on the features, and a category kernel on the other columns."""

    params: Float[Array, " d"]
    rates: Float[Array, " features"]
    mixing: Float[Array, "features features"]
    rows: Float[Array, "n features"]

    @classmethod
    def of(cls, block: Block, params: Array, mixing: Array, features: Array) -> Self:
        identity = jnp.eye(len(mixing))
        mixing = identity + MIXING_RATE * mixing * (1 - identity)
        metric = cls(params, jnp.exp(-params[owners(block)]), mixing, features)
        return metric.replace(rows=metric._project(features))

    def _project(self, features: Array) -> Array:
        return (
            dot(features * self.rates, self.mixing) if self.mixing.size else features * self.rates
        )

    def squares(self, features: Array) -> Array:
        """The squared distance from one point to every row."""
        point, rows = self._project(features), self.rows
        expanded = (point * point).sum() + (rows * rows).sum(1) - 2 * dot(rows, point)
        if not 0 < len(point) <= NARROW:
            return jnp.maximum(expanded, 0)
        # Differences give the value without cancelling, and the product gives a cheap gradient.
        exact = sum((point[k] - rows[:, k]) ** 2 for k in range(len(point)))
        return lax.stop_gradient(exact) + (expanded - lax.stop_gradient(expanded))

    def category_scores(self, bandwidth: Bandwidth, rows: Array, x: Array) -> Array:
        columns = np.flatnonzero([bool(column.levels) for column in bandwidth.block.columns])
        kernels = [bandwidth.kernels[k] for k in columns]
        return ProductKernel(kernels, self.params[columns], rows[:, columns]).near(x[columns]).score
