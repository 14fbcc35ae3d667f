"""From data to a tuned model in one call."""

import warnings
from collections.abc import Callable, Collection
from typing import Any

import jax
import optax

from jaxcde.engine.arrays import traced
from jaxcde.engine.compiling import prompt_jit
from jaxcde.engine.dispatch import on_hopper
from jaxcde.estimators.density import kernel_density
from jaxcde.estimators.ensemble import ensemble
from jaxcde.model import Model
from jaxcde.tune.full import LARGE
from jaxcde.tune.losses import loo_loss
from jaxcde.tune.search import Loss
from jaxcde.tune.selection import select

TRIAL_STEPS = 5  # Enough for a second start to show whether it leads somewhere better.
TRIAL_PAIRS = 2e7  # Small samples have more minima, and can afford more steps.
CLEAR_WIN = 2.0  # In nats, summed over the rows.


def fit(
    x: Any,
    y: Any = None,
    estimator: Callable[..., Model] | None = None,
    *,
    optimizer: optax.GradientTransformation | None = None,
    loss: Loss = loo_loss,
    fixed: Collection[str] = (),
    max_steps: int | None = None,
    batch: int | None = None,
    **options: Any,
) -> Any:
    """A model of y given x, tuned by leave-one-out likelihood. Without y, the density of x.

    `estimator` is a constructor, `ensemble` by default, and takes the `options`. Given
    `bandwidths` are where the search starts, unless `fixed` names them. The other keywords are
    those of `select`. It warns if the search fails, and it cannot be traced.

    >>> import jaxcde as cde
    >>> model = cde.fit([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6], cde.double_kernel)
    >>> cde.quantile(model, [2, 5], [0.1, 0.5, 0.9]).shape
    (2, 3)
    """
    if estimator is not None and not callable(estimator):
        raise ValueError("estimator must be a constructor, such as jaxcde.double_kernel.")
    if options.get("engine") == "mosaic" and not on_hopper():
        raise ValueError('engine="mosaic" needs a Hopper GPU or newer. Pass engine="auto".')
    start: Model
    if y is None and estimator in (None, kernel_density):
        start = kernel_density(x, **options)
    else:
        start = (estimator or ensemble)(x, y, **options)
    if traced(start):
        raise ValueError("fit cannot be traced. Under jit or vmap, use a constructor and select.")

    def search(model: Model, steps: int | None) -> Any:
        return select(model, optimizer, loss=loss, fixed=fixed, max_steps=steps, batch=batch)

    free = start.movable([fixed] if isinstance(fixed, str) else fixed)
    rivals = [
        jax.tree.map(lambda f, new, old: new if f else old, free, params, start.params)
        for params in ([] if batch or start.learned else _restarts(start))
    ]
    if rivals and len(start.sample) >= LARGE and not start.batched:
        # Here narrow kernels have no chance minima, so one search from them finds the best.
        start = start if options.get("bandwidths") else start.replace(params=rivals[0])
        rivals = []
    model, report = search(start, max_steps)
    trial_steps = min(max(TRIAL_STEPS, int(TRIAL_PAIRS / len(start.sample) ** 2)), max_steps or 200)
    for params in rivals:
        rival, trial = search(start.replace(params=params), trial_steps)
        # Narrow kernels have chance minima, so by default a rival must win by a clear margin.
        margin = CLEAR_WIN / float(start.sample.size) if loss is loo_loss else 0.0
        least = float(report.loss)
        if float(trial.loss) < least - margin * (2 * least if start.regression else 1):
            model, report = min((model, report), search(rival, max_steps), key=lambda r: r[1].loss)
    if not report.converged:
        warnings.warn(
            f"The search stopped after {report.steps} steps without converging, at a loss of "
            f"{report.loss}. Pass a larger max_steps, or other starting bandwidths.",
            stacklevel=2,
        )
    elif report.at_bound:
        warnings.warn(
            "A bandwidth shrank to the smallest that the arithmetic allows. y may be a function "
            "of x, with no density.",
            stacklevel=2,
        )
    return model


@prompt_jit()
def _restarts(model: Model) -> list[Any]:
    return model.restarts()
