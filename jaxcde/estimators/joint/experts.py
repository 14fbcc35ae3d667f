"""Mixtures of normals in x and y, and the mixture in y that they give at one x."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.distributions.gaussians import Gaussians
from jaxcde.engine.arrays import namespace
from jaxcde.engine.linear import lower_inverse

BAGS = 8  # Each is fitted without its own fold of the rows and the next, so two are blind to a row.
BLIND = np.arange(2)

Points = Float[Any, "bags p n"]  # Their p columns are 1, u and y.
ByComponent = Float[Any, "bags k n"]
Layers = tuple[Float[Any, "*bags 1+inputs outputs"], ...]


def blind_bags(folds: Any) -> Any:
    return (folds[..., None] - BLIND) % BAGS


class Mixture(NamedTuple):
    """For each bag, normals in u and y, where u sums up the covariates' features."""

    log_weights: Float[Any, "bags k"]
    # Lower triangular. They take (1, u, y) to 1 and independent standard normals.
    whiteners: Float[Any, "bags k 1+r+q 1+r+q"]


def products(z: Points) -> Float[Any, "bags pairs n"]:
    """Of each pair of columns, so that a matrix product gives all components' quadratic forms."""
    return namespace(z).concatenate([z[:, : k + 1] * z[:, k, None] for k in range(z.shape[1])], 1)


def moments(shares: ByComponent, pairs: Any, p: int) -> Float[Any, "bags k p p"]:
    """Of the first p columns."""
    places = np.zeros((p, p), int)
    places[np.tri(p, dtype=bool)] = np.arange(count := p * (p + 1) // 2)
    return (shares @ pairs[:, :count].mT).take(np.maximum(places, places.T), -1)


def scores(mixture: Mixture, pairs: Any, p: int) -> ByComponent:
    """The log of each component's weight times its density in the first p columns."""
    xp, rows, lower = namespace(mixture), mixture.whiteners[..., :p, :p], np.flatnonzero(np.tri(p))
    forms = (rows.mT.copy() @ rows) * (np.eye(p, dtype="float32") / 2 - 1)
    logs = mixture.log_weights + xp.log(xp.diagonal(rows, 0, 2, 3)).sum(-1)
    forms = forms.reshape(*logs.shape, -1).take(lower, -1) + logs[..., None] * (lower == 0)
    return forms @ pairs[:, : len(lower)]


def activations(layers: Layers, features: Any) -> list[Any]:
    """The features, each hidden layer's rectified values, and the output."""
    found, xp = [features], namespace(layers, features)
    for k, layer in enumerate(layers, 1):
        values = found[-1] @ layer[..., 1:, :] + layer[..., :1, :]
        found.append(xp.maximum(values, 0) if k < len(layers) else values)
    return found


def points(layers: Layers, features: Float[Any, "n f"], y: Float[Any, "n q"]) -> Float[Any, "p n"]:
    """Of one bag."""
    xp = namespace(layers, features, y)
    return xp.vstack([xp.ones(len(y)), activations(layers, features)[-1].T, y.T])


class Experts(NamedTuple):
    """Mixtures of several sizes."""

    layers: Layers  # For each bag, from the features to u.
    mixtures: tuple[Mixture, ...]

    def at(
        self, features: Array, log_shares: Array, bags: Array | None, box: Array | None
    ) -> Gaussians:
        """The average over the mixtures, and over some `bags` or all."""
        chosen = slice(None) if bags is None else bags
        with jax.default_matmul_precision("highest"):
            u = activations(self.layers, features[None])[-1][chosen, 0]
        u = jnp.pad(u, ((0, 0), (1, 0)), constant_values=1)
        count, parts = u.shape[1], []
        for (log_weights, whiteners), share in zip(self.mixtures, log_shares):
            roots = jax.vmap(jax.vmap(lower_inverse))(whiteners[..., count:, count:])[chosen]
            log_weights, whiteners = log_weights[chosen], whiteners[chosen]
            steps = (whiteners[..., :count] * u[:, None, None]).sum(-1)
            gates = jnp.log(jnp.diagonal(whiteners, 0, 2, 3)) - steps**2 / 2
            gates = jax.nn.log_softmax(log_weights + gates[..., 1:count].sum(-1))
            parts.append((share + gates, -(roots * steps[..., None, count:]).sum(-1), roots))
        logs, means, roots = (
            jnp.concatenate([jax.lax.collapse(a, 0, 2) for a in part]) for part in zip(*parts)
        )
        return Gaussians.of(logs, means, roots, box)
