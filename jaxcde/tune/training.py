"""A fixed number of steps on mini-batches of left-out rows, each against all the data."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxcde.model import Model
from jaxcde.tune.losses import average, loo_loss, row_losses, row_shares
from jaxcde.tune.search import Loss, Report, flatten

BATCH = 128
STEPS = 120
RATE = 0.12
REPORTED_BATCHES = 16  # The report's loss is exact if these hold every row, and else an estimate.


@jax.jit(static_argnums=(2, 3, 4, 5))
def train(
    model: Model, steps: Array, optimizer: Any, loss: Loss, fixed: tuple[str, ...], batch: int
) -> tuple[Any, Report]:
    model = lax.stop_gradient(model).stand_in()
    start, unravel, free, low, high = flatten(model, fixed)
    sample, batch = model.sample, min(batch, len(model.sample))
    ranking, live, shares = sample.ranking(), sample.live.sum(), row_shares(model, True)
    count = -(-live // batch)
    view: Any = unravel if optimizer else lambda vector: vector

    def rate(step: Array) -> Array:
        # Adam's first steps follow the gradient's sign, even where that is a rounding error.
        return RATE * jnp.minimum(((step + 1) / 6) ** 2, jnp.minimum(1, 2 - 2 * step / steps))

    optimizer = optax.with_extra_args_support(optimizer or optax.adam(rate, b2=0.99, eps=1e-5))

    def objective(point: Array, rows: Array, shares: Array) -> tuple[Array, Array]:
        moved = model.replace(params=unravel(point))
        if loss is not loo_loss:
            return (loss(moved.params, model, rows=rows),) * 2  # type: ignore[return-value]
        losses = (row_losses(moved, s, rows, "likelihood", True) for s in moved.lessons(rows))
        value, taught = (average(each, shares, model) for each in losses)
        return taught, value

    def step(k: Array, carry: Any) -> Any:
        point, state, totals = carry
        # Every batch spans the range of y. No key is needed, and the rows' order cannot matter.
        places = k % count + count * jnp.arange(batch)
        rows = ranking[places % live]
        weights = shares[rows] * (places < live)
        gradient, value = jax.grad(objective, has_aux=True)(point, rows, weights)
        gradient = jnp.where(free & jnp.isfinite(gradient), gradient, 0)
        if model.learned:  # One wild batch must not swamp Adam's running averages.
            gradient /= jnp.maximum(jnp.linalg.norm(gradient), 1)
        updates, state = optimizer.update(
            view(gradient),
            state,
            view(point),
            value=value,
            grad=view(gradient),
            value_fn=lambda params: objective(ravel_pytree(params)[0], rows, weights)[0],
        )
        # The last batches only measure, which saves compiling the loss a second time.
        moved = jnp.where(k < steps, jnp.clip(point + ravel_pytree(updates)[0], low, high), point)
        return moved, state, totals + jnp.where(k < steps, 0, weights.sum() * jnp.stack([value, 1]))

    start = jnp.clip(start, low, high)
    carry = start, optimizer.init(view(start)), jnp.zeros(2)
    point, _, totals = lax.fori_loop(0, steps + jnp.minimum(count, REPORTED_BATCHES), step, carry)
    tuned, value = model.replace(params=unravel(point)), totals[0] / totals[1]
    report = Report(value, jnp.asarray(steps), jnp.isfinite(value), tuned.collapsed())
    return lax.stop_gradient((tuned.params, report))
