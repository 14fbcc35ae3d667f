"""A search on all the rows, until it settles."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcde.engine.arrays import epsilon
from jaxcde.engine.pytree import same_structure
from jaxcde.tune.descent import descent
from jaxcde.tune.losses import loo_loss
from jaxcde.tune.search import Report, Search, no_history

LARGE = 2**17
WORTHLESS = 3e-6  # In nats. In a large sample, a step costs much and the loss has such noise.


class State(NamedTuple):
    point: Array
    memory: Any
    best: Array
    least: Array
    slope: Array  # The largest free derivative at `best`.
    first: Array  # The loss and that derivative at the start.
    idle: Array  # Steps in a row that gained nothing, in quarters.
    settled: Array
    steps: Array
    history: Array


class FullSearch(Search):
    @property
    def tolerance(self) -> float:
        in_nats = self.method.loss is loo_loss and not self.model.regression
        return WORTHLESS if in_nats and len(self.model.sample) >= LARGE else 0.0

    def default(self) -> optax.GradientTransformation:
        return descent(self.tolerance)

    def start(self) -> State:
        point, inf, zero = self.first, jnp.full((), jnp.inf), jnp.zeros((), int)
        memory = self.optimizer.init(self.view(point))
        return State(
            point, memory, point, inf, inf, jnp.zeros(2), zero, zero > 0, zero, no_history()
        )

    def going(self, state: State) -> Array:
        return ~state.settled & (state.steps < self.max_steps)

    def step(self, state: State) -> State:
        def loss(params: Any) -> Array:
            return self.method.loss(params, self.smooth)

        point, own = state.point, self.method.optimizer is None
        value, gradient = jax.value_and_grad(lambda p: loss(self.unravel(p)))(point)
        blocked = ((point <= self.low) & (gradient > 0)) | ((point >= self.high) & (gradient < 0))
        gradient = jnp.where(blocked | ~self.free, 0, gradient)
        moved, memory = self.move(point, state.memory, value, gradient, loss)
        slope = abs(gradient).max()
        first = jnp.where(state.steps == 0, jnp.stack([value, slope]), state.first)
        better = value < state.least + self.tolerance
        noise = max(4 * epsilon(), 1e-11) * jnp.maximum(abs(value), first[0] - value)
        # Our own optimiser overshoots on purpose, so such a step counts for less.
        backing_up = own & ~(value <= state.least + noise)
        idle = jnp.where(value < state.least - noise, 0, state.idle + jnp.where(backing_up, 1, 4))
        best = jnp.where(better, point, state.best)
        settled = (idle >= 4 * (3 if own else 40)) | ~jnp.isfinite(moved).all()
        if own:
            promised = gradient @ (point - moved) / 2
            settled |= abs(moved - best).max() <= epsilon() ** 0.45
            settled |= better & (abs(promised) < self.tolerance)
        return State(
            moved,
            memory,
            best,
            jnp.where(better, value, state.least),
            jnp.where(better, slope, state.slope),
            first,
            idle,
            settled,
            state.steps + 1,
            state.history.at[state.steps].set(value),
        )

    def finish(self, state: State) -> tuple[Any, Report]:
        model = self.model.replace(params=self.unravel(state.best))
        same = same_structure(self.smooth, model)
        least = state.least if same else self.method.loss(model.params, model)
        least = jnp.where(model.sample.valid, least, jnp.nan)
        # A user's optimiser may also stall by diverging, so its gradient must have dropped.
        most = 0.02 * state.first[1] + 1e-3 if self.method.optimizer else jnp.inf
        converged = state.settled & jnp.isfinite(least) & (state.slope < most)
        return model.params, Report(least, state.steps, converged, model.collapsed(), state.history)
