"""What both kinds of search share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcde.engine.arrays import traced
from jaxcde.model import Model

Loss = Callable[..., Array]
HISTORY = 256


class Report(NamedTuple):
    """How a search ended."""

    loss: Array  # At the returned parameters.
    steps: Array
    converged: Array  # On mini-batches: whether it ended with a finite loss.
    at_bound: Array  # Whether a bandwidth collapsed to the smallest that the arithmetic allows.
    history: Array  # The loss at each of the first 256 steps, then NaN.

    def __repr__(self) -> str:
        if traced(self) or not isinstance(self.loss, Array) or self.loss.ndim:
            return f"Report(loss={self.loss}, steps={self.steps}, converged={self.converged}, ...)"
        ending = "converged" if self.converged else "did not converge"
        bound = ", with a bandwidth at its lower limit" if self.at_bound else ""
        return f"Report: {ending} in {self.steps} steps to a loss of {self.loss:.6g}{bound}"


class Method(NamedTuple):
    """The choices that shape a search's program."""

    optimizer: optax.GradientTransformation | None
    loss: Loss
    fixed: tuple[str, ...]
    batch: int | None


class Search:
    """A search over the parameters as one vector. Its state counts its `steps`."""

    def __init__(self, method: Method, model: Model, max_steps: Array) -> None:
        self.method, self.model, self.max_steps = method, model, max_steps
        self.smooth = model.stand_in()
        start, self.unravel = ravel_pytree(model.params)

        def spread(tree: Any) -> Array:
            return ravel_pytree(jax.tree.map(jnp.full_like, model.params, tree))[0]

        self.free = spread(model.movable(method.fixed)) > 0
        self.low, self.high = (jnp.where(self.free, spread(end), start) for end in model.limits())
        self.first = jnp.clip(start, self.low, self.high)
        self.optimizer = optax.with_extra_args_support(method.optimizer or self.default())

    def default(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def start(self) -> Any:
        raise NotImplementedError

    def going(self, state: Any) -> Array:
        raise NotImplementedError

    def step(self, state: Any) -> Any:
        raise NotImplementedError

    def finish(self, state: Any) -> tuple[Any, Report]:
        raise NotImplementedError

    def view(self, vector: Array) -> Any:
        """The user's optimiser sees the parameters as a pytree, in case it treats leaves apart."""
        return self.unravel(vector) if self.method.optimizer else vector

    def move(
        self, point: Array, memory: Any, value: Array, gradient: Array, loss: Callable[[Any], Array]
    ) -> tuple[Array, Any]:
        """One update within the limits, and the optimiser's new state."""
        slope = self.view(gradient)
        updates, memory = self.optimizer.update(
            slope, memory, self.view(point), value=value, grad=slope, value_fn=loss
        )
        return jnp.clip(point + ravel_pytree(updates)[0], self.low, self.high), memory


def no_history() -> Array:
    return jnp.full(HISTORY, jnp.nan)
