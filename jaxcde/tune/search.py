"""What both kinds of search share."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcde.model import Model

Loss = Callable[..., Array]


class Report(NamedTuple):
    """How a search ended."""

    loss: Array  # At the returned parameters.
    steps: Array
    converged: Array  # On mini-batches: whether it ended with a finite loss.
    at_bound: Array  # Whether a bandwidth collapsed to the smallest that the arithmetic allows.


def flatten(model: Model, fixed: Collection[str]) -> tuple[Array, Any, Array, Array, Array]:
    """The parameters as one vector, the way back, which of them are free, and their limits."""
    start, unravel = ravel_pytree(model.params)

    def spread(tree: Any) -> Array:
        return ravel_pytree(jax.tree.map(jnp.full_like, model.params, tree))[0]

    free = spread(model.movable(fixed)) > 0
    low, high = (jnp.where(free, spread(end), start) for end in model.limits())
    return start, unravel, free, low, high
