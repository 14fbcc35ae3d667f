"""The search for bandwidths."""

from collections.abc import Collection
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from jaxcde.ask.points import check_count, check_model
from jaxcde.engine.arrays import traced
from jaxcde.engine.dispatch import exact_rows
from jaxcde.model import Model
from jaxcde.tune.full import FullSearch
from jaxcde.tune.losses import loo_loss
from jaxcde.tune.running import at_once, in_legs
from jaxcde.tune.search import Loss, Method, Report
from jaxcde.tune.training import BATCH, STEPS, Training

M = TypeVar("M", bound=Model)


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
    Adam. Unless you pass a `loss` of your own, that is how `ensemble` and its members are tuned,
    and with `engine="auto"` any large sample that no lattice serves. A long search outside `jit`
    shows its progress on a terminal or in a notebook, and can be interrupted.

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
    if check_model(model).batched and batch is None and loss is loo_loss:
        batch = BATCH
    method = Method(optimizer, loss, fixed, None if batch is None else check_count(batch, "batch"))
    steps = (STEPS if batch else 200) if max_steps is None else max_steps
    long = len(model.sample) >= (1000 if batch else 5000) and not traced(model, steps)
    run = in_legs if long else at_once
    # The gradient of a learned model costs many kernels a pair, so it sees fewer rows.
    most = min(exact_rows(), 2**18)
    thin = model.learned and batch and loss is loo_loss and len(model.sample) > most
    searched = _thinned(model, most) if thin else model
    params, report = run(Training if batch else FullSearch, method, searched, steps)
    tuned = searched.replace(params=params)
    return (model.replace(params=_grown(tuned, model, fixed)) if thin else tuned), report


@jax.jit(static_argnums=1)
def _thinned(model: Model, rows: int) -> Model:
    return model.moved_to(model.sample.thinned(rows))


@jax.jit(static_argnums=2)
def _grown(tuned: Model, model: Model, fixed: tuple[str, ...]) -> Any:
    params = tuned.moved_to(model.sample).params
    return jax.lax.stop_gradient(
        jax.tree.map(jnp.where, model.movable(fixed), params, model.params)
    )
