"""The search for bandwidths."""

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import jax
import optax

from jaxcde.data.arguments import check_count
from jaxcde.engine.arrays import namespace, plain, real, to_device, to_host, traced
from jaxcde.engine.devices import home
from jaxcde.engine.dispatch import learned_rows, searched_rows
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import padded_size, rounded_up
from jaxcde.engine.pytree import same_structure
from jaxcde.engine.shapes import Params, Scalar
from jaxcde.model import DensityModel, Model, check_model, moved_to, padded
from jaxcde.selection.histograms import on_histograms
from jaxcde.selection.losses import Function, LeaveOneOut, Loss, as_loss, loo_loss
from jaxcde.selection.search import Report, Search, run
from jaxcde.selection.stopping import OnAllRows, OnBatches, OnFolds

M = TypeVar("M", bound=Model)

BATCH, BATCH_STEPS, FULL_STEPS = 128, 120, 200
LONG_ON_BATCHES, LONG_ON_ALL = 1024, 5120  # Rows, beyond which a search runs in legs.
CROSSED_BATCH = 96
BATCH_SHARE = 12  # A step on all rows costs as much as so many on batches, in a whole search.
DEAR_STEPS = 2**17  # From so many rows, a step costs much and the loss has a noise of `WORTHLESS`.
WORTHLESS = 3e-6  # In nats.
REPORTED_ROWS = 2048  # With more, the loss of a model that is tuned in parts is an estimate.


@usual_modes()
def select(
    model: M,
    optimizer: Any = None,
    *,
    loss: Loss | Callable[..., Scalar] = loo_loss,
    fixed: Collection[str] = (),
    max_steps: Any = None,
    batch: int | None = None,
) -> tuple[M, Report]:
    """Minimise `loss(params, model)` from the model's own parameters.

    `optimizer` is any of optax's, by default L-BFGS for at most 200 steps. `fixed` names bandwidths
    to hold. The search runs under `jit` and `vmap`, and no gradient flows through it. To compile
    it only once, pass the same `optimizer` and `loss` objects each time.

    With `batch`, each step scores only so many left-out rows, if the loss takes `rows`, and the
    default is 120 steps of Adam. Under `loo_loss` or a batchable `Loss`, that is how the learned
    estimators are tuned, and with `engine="auto"` any large sample that no lattice serves. A long
    search outside `jit` shows its progress on a terminal or in a notebook, and can be interrupted.

    >>> import jaxcde as cde
    >>> model, report = cde.select(cde.double_kernel([0, 1, 2, 3, 4], [0, 2, 1, 3, 5]))
    >>> bool(report.converged)
    True
    """
    loss, host = as_loss(loss), to_host(check_model(model))
    if parts := parts_to_tune(model, loss, fixed):
        options = {"loss": loss, "max_steps": max_steps, "batch": batch}
        tuned = {k: select(part, optimizer, fixed=f, **options) for k, (part, f) in parts.items()}
        model = model.replace(params=model.params | {k: m.params for k, (m, _) in tuned.items()})
        return model, _joint_report(model, loss, [report for _, report in tuned.values()])
    if may_bin(model, loss, optimizer, batch, max_steps):
        again = functools.partial(select, fixed=fixed, max_steps=max_steps)
        model, binned = on_histograms(model, again, again)
        if binned is not None:
            return model, _joint_report(model, loss, [binned], not host.search_space().batched)
        host = to_host(model)
    space, n, ours = host.search_space(), len(model.sample), isinstance(loss, LeaveOneOut)
    if optimizer is not None:
        if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
            raise ValueError("optimizer must be one of optax's, such as optax.adam(0.05).")
        if not isinstance(optimizer, optax.GradientTransformation):  # Such as `optax.MultiSteps`.
            optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if batch is None and space.batched and not isinstance(loss, Function):
        batch = CROSSED_BATCH if model.folds else BATCH if model.learned else _batch(n)
    batch = None if batch is None else check_count(batch, "batch") * loss.batchable
    crossed = bool(
        model.folds and batch and ours and getattr(loss, "criterion", "") == "likelihood"
    )
    if max_steps is None:
        max_steps = space.steps if crossed else BATCH_STEPS if batch else FULL_STEPS
    max_steps = max_steps if traced(max_steps) else check_count(max_steps, "max_steps")

    # The gradient of a learned model costs many kernels a pair, so it sees fewer rows.
    if model.learned and batch and ours and n > (most := learned_rows()):
        few = moved_to(model, model.sample.thinned(most))
        few, report = select(
            few, optimizer, loss=loss, fixed=fixed, max_steps=max_steps, batch=batch
        )
        params = held(model, fixed, moved_to(few, model.sample).params)
        return model.replace(params=jax.lax.stop_gradient(params)), report

    # A loss of the user's own may ask for columns by name, or count the rows.
    sample = padded(model).sample if ours and plain(model, max_steps) else model.sample
    special = crossed if model.folds else batch and space.batched
    surrogate: Any = (space.batch_surrogate if special else space.surrogate).replace(sample=sample)
    surrogate = to_device(surrogate).prepared() if crossed else surrogate
    true = None if same_structure(space.surrogate, model) else model.replace(sample=sample)
    # The penalty is a wall, along which L-BFGS would take five times the steps.
    walled = not batch and isinstance(loss, LeaveOneOut) and loss.robust and space.floor
    bounds = held(host, fixed, walled or space.low), held(host, fixed, space.high), space.collapsed
    fields = dict(
        zip(("low", "high", "collapsed"), (_vector(host.params, tree) for tree in bounds))
    )
    fields |= {"surrogate": surrogate, "model": true, "loss": loss}
    fields |= {"optimizer": optimizer, "max_steps": namespace(max_steps).asarray(max_steps, int)}
    search: Search
    if batch:
        size = min(batch, padded_size(n, model.learned) if ours else n)
        if crossed:
            search = OnFolds(batch=size + -size % model.folds, learned=True, **fields)
        else:
            search = OnBatches(batch=size, learned=model.learned, **fields)
    else:
        in_nats = isinstance(model, DensityModel) and getattr(loss, "criterion", "") == "likelihood"
        dear = n > DEAR_STEPS and not space.cheap
        search = OnAllRows(tolerance=in_nats * max(WORTHLESS * dear, space.noise), **fields)
    long = n > (LONG_ON_BATCHES if batch else LONG_ON_ALL)
    params, report = run(
        to_device(search, home(model)) if long else search, long, max_steps if batch else None
    )
    return model.replace(params=params), report


def _batch(n: int) -> int:
    """Just beyond the exact search, batches spend as long as it does, and come close to it."""
    return rounded_up(max(searched_rows() ** 2 // (BATCH_SHARE * padded_size(n)), BATCH), 8, 32)


def may_bin(model: Model, loss: Loss, optimizer: Any, batch: Any, max_steps: Any = None) -> bool:
    """Only the default search may see the rows through a histogram."""
    usual = loss == LeaveOneOut() and optimizer is None and batch is None
    return usual and plain(model, max_steps)


def parts_to_tune(model: Model, loss: Loss, fixed: Collection[str]) -> dict[str, Any]:
    """Under the likelihood, each of the model's `stand_ins`, with what is fixed in it."""
    parts = model.stand_ins() if getattr(loss, "criterion", "") == "likelihood" else {}
    fixed = {fixed} if isinstance(fixed, str) else set(fixed)
    if parts:
        held(model, fixed, model.params)
    return {
        key: (part, _names(part) & (set(part.params) if key in fixed else fixed))
        for key, part in parts.items()
    }


def _joint_report(model: Model, loss: Any, reports: list[Report], whole: bool = False) -> Report:
    """With the whole model's loss. The history is the first part's, moved to end at that."""
    sample, (first, *_) = to_host(model.sample), to_host(reports)
    rows = sample.spaced(REPORTED_ROWS) if len(sample) > REPORTED_ROWS and not whole else None
    value = to_host(loo_loss(model.params, model, robust=loss.robust, rows=rows))
    xp, (_, steps, converged, at_bound, _) = namespace(value, first), zip(*to_host(reports))
    flags = xp.stack(steps).max(), xp.stack(converged).all(), xp.stack(at_bound).any()
    report = Report(value, *flags, first.history + (value - first.loss))  # type: ignore[call-arg]
    return to_device(jax.lax.stop_gradient(report) if traced(report) else report)


def held(model: Model, fixed: Collection[str], others: Params) -> Params:
    """The model's own parameters under the keys that `fixed` names, and elsewhere the `others`."""
    fixed = [fixed] if isinstance(fixed, str) else list(fixed)
    if fixed and (unknown := [key for key in fixed if key not in (names := _names(model))]):
        raise ValueError(f"fixed names {unknown}. For this model, pass some of {sorted(names)}.")

    def choose(path: Any, own: Any, other: Any) -> Any:
        return own if any(getattr(step, "key", None) in fixed for step in path) else other

    return jax.tree.map_with_path(choose, model.params, others)


def _names(model: Any) -> set[str]:
    members = [*getattr(model, "members", ()), *getattr(model, "parts", {}).values()]
    return set(model.params).union(getattr(model, "held", ()), *map(_names, members))


def _vector(params: Params, tree: Params) -> Any:
    xp = namespace(tree)
    parts = jax.tree.map(
        lambda like, value: xp.broadcast_to(value, like.shape).ravel(), params, tree
    )
    return xp.concatenate(jax.tree.leaves(parts)).astype(real())
