"""A fixed number of steps on mini-batches of left-out rows, each against all the data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcde.tune.losses import average, loo_loss, row_losses, row_shares
from jaxcde.tune.search import Report, Search, no_history

BATCH = 128
STEPS = 120
RATE = 0.12
GOLDEN = (5**0.5 - 1) / 2
REPORTED_BATCHES = 16  # The report's loss is exact if these hold every row, and else an estimate.


class State(NamedTuple):
    point: Array
    memory: Any
    ranking: Array
    totals: Array  # Of the loss and of the weight in the reported batches.
    steps: Array
    history: Array


class Training(Search):
    @property
    def batch(self) -> int:
        return min(self.method.batch or BATCH, len(self.model.sample))

    @property
    def batches(self) -> Array:
        return -(-self.model.sample.live.sum() // self.batch)

    def default(self) -> optax.GradientTransformation:
        def rate(step: Array) -> Array:
            # Adam's first steps follow the gradient's sign, even where that is a rounding error.
            fading = jnp.minimum(1, 2 - 2 * step / self.max_steps)
            return RATE * jnp.minimum(((step + 1) / 6) ** 2, fading)

        return optax.adam(rate, b2=0.99, eps=1e-5)

    def start(self) -> State:
        memory, ranking = self.optimizer.init(self.view(self.first)), self.model.sample.ranking()
        return State(self.first, memory, ranking, jnp.zeros(2), jnp.zeros((), int), no_history())

    def going(self, state: State) -> Array:
        # The last batches only measure, which saves compiling the loss a second time.
        return state.steps < self.max_steps + jnp.minimum(self.batches, REPORTED_BATCHES)

    def _objective(self, point: Array, rows: Array, shares: Array) -> tuple[Array, Array]:
        """What a step lowers, and the loss."""
        model = self.smooth.replace(params=self.unravel(point))
        if self.method.loss is not loo_loss:
            value = self.method.loss(model.params, self.smooth, rows=rows)
            return value, value
        losses = (row_losses(model, s, rows, "likelihood", True) for s in model.lessons(rows))
        value, taught = (average(each, shares, model) for each in losses)
        return taught / (model.sample.y.scale**2).sum() if model.regression else taught, value

    def step(self, state: State) -> State:
        k, learning, live = state.steps, state.steps < self.max_steps, self.model.sample.live.sum()
        # Every batch spans the range of y. No key is needed, and the rows' order cannot matter.
        turn = jnp.where(learning, k, k - self.max_steps)
        # Among more batches than it will take, the first few would all lean to low y.
        many = self.batches > jnp.where(learning, self.max_steps, REPORTED_BATCHES)
        offset = jnp.where(many, (0.5 + turn * GOLDEN) % 1 * self.batches, turn)
        places = offset.astype(int) % self.batches + self.batches * jnp.arange(self.batch)
        rows = state.ranking[places % live]
        shares = row_shares(self.model, True)[rows] * (places < live)
        gradient, value = jax.grad(self._objective, has_aux=True)(state.point, rows, shares)
        gradient = jnp.where(self.free & jnp.isfinite(gradient), gradient, 0)
        if self.model.learned:  # One wild batch must not swamp Adam's running averages.
            gradient /= jnp.maximum(jnp.linalg.norm(gradient), 1)

        def loss(params: Any) -> Array:
            return self._objective(ravel_pytree(params)[0], rows, shares)[0]

        moved, memory = self.move(state.point, state.memory, value, gradient, loss)
        return State(
            jnp.where(learning, moved, state.point),
            memory,
            state.ranking,
            state.totals + jnp.where(learning, 0, shares.sum() * jnp.stack([value, 1])),
            k + 1,
            state.history.at[k].set(jnp.where(learning, value, jnp.nan)),
        )

    def finish(self, state: State) -> tuple[Any, Report]:
        model, value = (
            self.smooth.replace(params=self.unravel(state.point)),
            jnp.divide(*state.totals),
        )
        steps = jnp.asarray(self.max_steps)
        return model.params, Report(
            value, steps, jnp.isfinite(value), model.collapsed(), state.history
        )
