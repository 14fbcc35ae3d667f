"""From data to a tuned model in one call."""

import functools
import inspect
import warnings
from collections.abc import Callable, Collection
from typing import Any

from jaxcde.engine.arrays import to_device, to_host, traced
from jaxcde.engine.dispatch import on_hopper
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data, Scalar
from jaxcde.estimators.default import default
from jaxcde.estimators.density import kernel_density
from jaxcde.model import DensityModel, Model, check_model
from jaxcde.selection.histograms import on_histograms
from jaxcde.selection.losses import LeaveOneOut, Loss, as_loss, loo_loss
from jaxcde.selection.search import Report
from jaxcde.selection.select import DEAR_STEPS, FULL_STEPS, held, may_bin, parts_to_tune, select

TRIAL_STEPS = 5  # Enough for a second start to show whether it leads somewhere better.
TRIAL_PAIRS = 2e7  # Small samples have more minima, and can afford more steps.
CLEAR_WIN = 2.0  # In nats, summed over the rows.


@usual_modes()
def fit(
    x: Data,
    y: Data = None,
    estimator: Callable[..., Model] | None = None,
    *,
    optimizer: Any = None,
    loss: Loss | Callable[..., Scalar] = loo_loss,
    fixed: Collection[str] = (),
    max_steps: int | None = None,
    batch: int | None = None,
    **options: Any,
) -> Any:
    """A model of y given x, tuned by leave-one-out likelihood. Without y, the density of x.

    `estimator` is a constructor, and takes the `options`. The default is `local_kriging` for one
    numeric response, `joint_mixture` for a vector, `ensemble` for a category or an angle, and
    without y a `kernel_density` whose widths follow the neighbours.
    Given `bandwidths` are where the search starts, unless `fixed` names
    them. The other keywords are those of `select`. It warns if the search fails, and it cannot be
    traced.

    Unless `infer=False`, it reads from y whether it is a count, has an atom at an end, is bounded
    at zero, or calls for a warped scale. The printed model says what it found.

    >>> import jaxcde as cde
    >>> model = cde.fit([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6], cde.double_kernel)
    >>> cde.quantile(model, [2, 5], [0.1, 0.5, 0.9]).shape
    (2, 3)
    """
    if estimator is not None and not callable(estimator):
        raise ValueError("estimator must be a constructor, such as jaxcde.double_kernel.")
    if options.get("engine") == "mosaic" and not on_hopper():
        raise ValueError('engine="mosaic" needs a Hopper GPU or newer. Pass engine="auto".')
    each = functools.partial(fit, max_steps=max_steps, batch=batch)
    estimator = estimator or functools.partial(default, margins=each)
    kinds = [p.kind for p in inspect.signature(estimator).parameters.values()]
    takes_y = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) > 1
    if inspect.Parameter.VAR_KEYWORD in kinds:
        options = {"infer": functools.partial(estimator).keywords.get("infer", True)} | options
    if y is not None and functools.partial(estimator).func is kernel_density:
        raise ValueError("kernel_density is the density of x alone. Leave y out.")
    data: Any = (x,) if y is None and not takes_y else (x, y)
    start = check_model(estimator(*data, **options))
    if traced(start):
        raise ValueError("fit cannot be traced. Under jit or vmap, use a constructor and select.")

    if start.tuned and optimizer is None and as_loss(loss) == LeaveOneOut() and not fixed:
        return start
    search = {"optimizer": optimizer, "loss": as_loss(loss), "batch": batch}
    parts = parts_to_tune(start, as_loss(loss), fixed) or {"": (start, fixed)}
    tuned = {
        key: _tuned(part, names, max_steps, bool(options.get("bandwidths")), search)
        for key, (part, names) in parts.items()
    }
    for _, report in tuned.values():
        _warn(report)
    params = {key: model.params for key, (model, _) in tuned.items()}
    return start.replace(params=params.get("", params))


def _tuned(
    start: Model, fixed: Collection[str], max_steps: int | None, given: bool, options: Any
) -> tuple[Model, Report]:
    best = functools.partial(_best, fixed=fixed, max_steps=max_steps, given=given, options=options)
    if not may_bin(start, **options):
        return best(start)
    again = functools.partial(select, fixed=fixed, max_steps=max_steps)
    model, report = on_histograms(start, best, again)
    return (model, report) if report else best(start) if model is start else again(model)


def _best(
    start: Model, fixed: Collection[str], max_steps: int | None, given: bool, options: Any
) -> tuple[Model, Report]:
    """The better of a search from the start, and of any from its restarts."""

    def search(model: Model, steps: int | None) -> Any:
        return select(model, fixed=fixed, max_steps=steps, **options)

    host, n = to_host(start), len(start.sample)
    space = host.search_space()
    rivals = [
        start.replace(params=to_device(held(host, fixed, params)))
        for params in ([] if options["batch"] else space.restarts)
    ]
    if rivals and n > DEAR_STEPS and not (space.batched or space.cheap):
        # Here narrow kernels have no chance minima, so one search from them finds the best.
        start, rivals = start if given else rivals[0], []
    model, report = search(start, max_steps)
    trial_steps = min(max(TRIAL_STEPS, int(TRIAL_PAIRS / n**2)), max_steps or FULL_STEPS)
    # Narrow kernels have chance minima, so by default a rival must win by a clear margin.
    margin = CLEAR_WIN / float(start.sample.size) if options["loss"] == LeaveOneOut() else 0.0
    for rival in rivals:
        (rival, trial), least = search(rival, trial_steps), float(report.loss)
        if float(trial.loss) < least - margin * (
            1 if isinstance(start, DensityModel) else 2 * least
        ):
            model, report = min(
                (model, report), search(rival, max_steps), key=lambda r: float(r[1].loss)
            )
    return model, report


def _warn(report: Report) -> None:
    if not report.converged:
        warnings.warn(
            f"The search stopped after {report.steps} steps without converging, at a loss of "
            f"{report.loss}. Pass a larger max_steps, or other starting bandwidths.",
            stacklevel=4,
        )
    elif report.at_bound:
        warnings.warn(
            "A bandwidth shrank to the smallest that the arithmetic allows. y may be a function "
            "of x, with no density.",
            stacklevel=4,
        )
