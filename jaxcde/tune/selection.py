"""The search for bandwidths, all of it on the device."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxcde.ask.points import check_count, check_model
from jaxcde.engine.arrays import epsilon, traced
from jaxcde.engine.pytree import same_structure
from jaxcde.engine.tiles import tile_size, vmap_in_tiles
from jaxcde.model import Model
from jaxcde.tune.descent import descent
from jaxcde.tune.losses import loo_loss
from jaxcde.tune.search import Loss, Report, flatten
from jaxcde.tune.training import BATCH, STEPS, train

M = TypeVar("M", bound=Model)


class _Search(NamedTuple):
    point: Array
    state: Any
    best: Array
    least: Array
    slope: Array  # The largest free derivative at `best`.
    first: Array  # The loss and that derivative at the start.
    idle: Array  # Steps in a row that gained nothing, in quarters.
    settled: Array
    steps: Array


def select(
    model: M,
    optimizer: optax.GradientTransformation | None = None,
    *,
    loss: Loss = loo_loss,
    fixed: Collection[str] = (),
    max_steps: Any = None,
    batch: int | None = None,
) -> tuple[M, Report]:
    """Minimise `loss(params, model)` from the model's own parameters.

    `optimizer` is any of optax's, by default L-BFGS for at most 200 steps. `fixed` names bandwidths
    to hold. The search runs under `jit` and `vmap`, and no gradient flows through it. To compile
    it only once, pass the same `optimizer` and `loss` objects each time.

    With `batch`, each step scores only so many left-out rows, and the default is 120 steps of
    Adam. That is how `ensemble` and its members are tuned, unless you pass a `loss` of your own.

    >>> import jaxcde as cde
    >>> model, report = cde.select(cde.double_kernel([0, 1, 2, 3, 4], [0, 2, 1, 3, 5]))
    >>> bool(report.converged)
    True
    """
    fixed = (fixed,) if isinstance(fixed, str) else tuple(fixed)
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError("optimizer must be one of optax's, such as optax.adam(0.05).")
    if max_steps is not None and not traced(max_steps):
        max_steps = check_count(max_steps, "max_steps")
    if batch is None and check_model(model).learned and loss is loo_loss:
        batch = BATCH
    if batch is None:
        steps = 200 if max_steps is None else max_steps
        params, report = _select(check_model(model), steps, optimizer, loss, fixed)
    else:
        steps, batch = STEPS if max_steps is None else max_steps, check_count(batch, "batch")
        params, report = train(check_model(model), steps, optimizer, loss, fixed, batch)
    return model.replace(params=params), report


@jax.jit(static_argnums=(2, 3, 4))
def _select(
    model: Model, max_steps: Array, optimizer: Any, loss: Loss, fixed: tuple[str, ...]
) -> tuple[Any, Report]:
    def search(item: tuple[Model, Array]) -> tuple[Any, Report]:
        return _search(*item, optimizer, loss, fixed)

    if loss is loo_loss:  # A small batch waits less for its slowest search.
        search = vmap_in_tiles(search, lambda item: tile_size() // len(item[0].sample) ** 2)
    return search((lax.stop_gradient(model), max_steps))


def _search(
    model: Model, max_steps: Array, optimizer: Any, loss: Loss, fixed: tuple[str, ...]
) -> tuple[Any, Report]:
    smooth = model.stand_in()
    start, unravel, free, low, high = flatten(model, fixed)
    own = optimizer is None
    # The user's optimiser sees the parameters as a pytree, in case it treats leaves apart.
    view: Any = (lambda vector: vector) if own else unravel
    optimizer = optax.with_extra_args_support(optimizer or descent())
    patience, small = (3, epsilon() ** 0.45) if own else (40, -1.0)

    def step(search: _Search) -> _Search:
        point = search.point
        value, gradient = jax.value_and_grad(lambda p: loss(unravel(p), smooth))(point)
        blocked = ((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0))
        gradient = jnp.where(blocked | ~free, 0, gradient)
        updates, state = optimizer.update(
            view(gradient),
            search.state,
            view(point),
            value=value,
            grad=view(gradient),
            value_fn=lambda params: loss(params, smooth),
        )
        moved = jnp.clip(point + ravel_pytree(updates)[0], low, high)
        slope = abs(gradient).max()
        first = jnp.where(search.steps == 0, jnp.stack([value, slope]), search.first)
        better = value < search.least
        noise = max(4 * epsilon(), 1e-11) * jnp.maximum(abs(value), first[0] - value)
        # Our own optimiser overshoots on purpose, so such a step counts for less.
        backing_up = own & ~(value <= search.least + noise)
        idle = jnp.where(value < search.least - noise, 0, search.idle + jnp.where(backing_up, 1, 4))
        best = jnp.where(better, point, search.best)
        still = abs(moved - (best if own else point)).max() <= small
        return _Search(
            moved,
            state,
            best,
            jnp.where(better, value, search.least),
            jnp.where(better, slope, search.slope),
            first,
            idle,
            (idle >= 4 * patience) | still | ~jnp.isfinite(moved).all(),
            search.steps + 1,
        )

    point, inf, zero = jnp.clip(start, low, high), jnp.full((), jnp.inf), jnp.zeros((), int)
    search = _Search(
        point, optimizer.init(view(point)), point, inf, inf, jnp.zeros(2), zero, zero > 0, zero
    )
    search = lax.while_loop(lambda s: ~s.settled & (s.steps < max_steps), step, search)
    tuned = model.replace(params=unravel(search.best))
    same = same_structure(smooth, model)
    least = search.least if same else loss(tuned.params, model)
    least = jnp.where(model.sample.valid, least, jnp.nan)
    # A user's optimiser may also stall by diverging, so its gradient must have dropped.
    flat = jnp.isfinite(search.slope) if own else search.slope <= 0.02 * search.first[1] + 1e-3
    converged = search.settled & jnp.isfinite(least) & flat
    return lax.stop_gradient(
        (tuned.params, Report(least, search.steps, converged, tuned.collapsed()))
    )
