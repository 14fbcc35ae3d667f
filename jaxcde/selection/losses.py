"""What a search minimises, and the leave-one-out losses."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.arguments import choose
from jaxcde.data.block import REMOTE, TURN, Block
from jaxcde.data.reading import as_array
from jaxcde.engine.arrays import plain, traced
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.pytree import same_structure
from jaxcde.engine.shapes import Data, Params, Row, Rows, Scalar
from jaxcde.model import DensityModel, Model, check_model, each_row, padded

CAUCHY_ROWS = 0.5  # The weight of the robust loss's heavy tail.


class Loss:
    """What `select` minimises. Any function of `(params, model)` will do in its place.

    A subclass gives `__call__`. If it sets `batchable`, it is handed `rows`, the positions to
    score, whenever mini-batches suit the model or `batch` asks for them.
    """

    batchable = False

    def __call__(self, params: Params, model: Any, rows: Rows | None = None) -> Scalar:
        raise NotImplementedError

    def unit(self, model: Model) -> Any:
        """The loss's own scale, in which the optimiser sees it."""
        return 1.0

    def on_batch(
        self, params: Params, model: Model, rows: Rows, fresh: Array
    ) -> tuple[Scalar, Scalar]:
        """The loss and the batch's weight. A row that is not `fresh` only fills the batch up."""
        return self(params, model, rows=rows), 1.0 * fresh.sum()


@dataclasses.dataclass(frozen=True)
class Function(Loss):
    function: Callable[..., Scalar]
    batchable: bool  # type: ignore[misc]

    def __call__(self, params: Params, model: Any, rows: Rows | None = None) -> Scalar:
        return (
            self.function(params, model)
            if rows is None
            else self.function(params, model, rows=rows)
        )


@dataclasses.dataclass(frozen=True)
class LeaveOneOut(Loss):
    criterion: str = "likelihood"
    robust: bool = True
    batchable = True

    def __post_init__(self) -> None:
        choose("criterion", self.criterion, ("likelihood", "least_squares"))

    def __call__(self, params: Params, model: Any, rows: Rows | None = None) -> Scalar:
        return self.on_batch(params, model, rows, True)[0]

    def unit(self, model: Model) -> Any:
        if not isinstance(model, DensityModel):
            return (model.sample.y.scale**2).sum()
        return 1.0 if self.criterion == "likelihood" else jnp.exp(-model.sample.y.log_scale)

    def on_batch(
        self, params: Params, model: Model, rows: Rows | None, fresh: Any
    ) -> tuple[Scalar, Scalar]:
        sample, chosen = model.sample, slice(None) if rows is None else rows
        losses = self._by_row(model.replace(params=params), rows)
        smooth = np.array([column.continuous and self.robust for column in sample.x.columns], bool)
        remote = (smooth & (abs(sample.x.values[chosen]) > REMOTE)).any(1)
        weights = sample.probabilities[chosen] * (fresh & ~remote)
        # A row without weight may have no finite loss, but its weight still has a derivative.
        losses, total = jnp.where((weights == 0) & ~jnp.isfinite(losses), 0, losses), weights.sum()
        mean = (weights * losses).sum() / jnp.where(total == 0, 1, total)
        return mean * jnp.where(sample.valid, 1, jnp.nan), total

    def _by_row(self, model: Model, rows: Rows | None) -> Array:
        block, left_out = model.sample.y, model.left_out(rows, self.robust)
        penalty = model.penalty() if self.robust else 0.0
        if not isinstance(model, DensityModel):
            return ((left_out**2 + penalty) * block.scale**2).sum(1)
        if self.criterion == "least_squares":
            return (self._roughness(model, rows) - 2 * jnp.exp(left_out) + penalty) * self.unit(
                model
            )
        if self.robust:
            share = CAUCHY_ROWS / model.sample.size
            tail = jnp.log(share) + _log_cauchy(block)
            if not block.smooth:  # A probability has no units.
                tail = jnp.where(model.sample.chanced, jnp.log(share) + block.log_scale, tail)
            elif model.sample.spans is not None:
                widths = jnp.diff(model.sample.spans)[:, 0]
                tail += jnp.log(jnp.where(widths > 0, jnp.minimum(widths, 1), 1))
            tail = tail[slice(None) if rows is None else rows]
            left_out = jnp.logaddexp(jnp.log1p(-share) + jnp.maximum(left_out, -1e30), tail)
        return penalty + block.log_scale - left_out

    def _roughness(self, model: DensityModel, rows: Rows | None) -> Array:
        """∫f² for each left-out density. A plain density has the one term, as is usual."""
        if model.sample.sides:
            raise ValueError('y is censored, so its squared error is unknown. Use "likelihood".')
        if not model.sample.x.width:
            return model.densities()(jnp.zeros(0)).table().roughness()

        def integrator(model: DensityModel) -> Callable[[Row], Scalar]:
            at, x = model.densities(self.robust), model.sample.x
            return lambda row: at(x.with_gaps(row), row).table().roughness()

        return each_row(model, integrator, rows)


def _log_cauchy(block: Block) -> Array:
    smooth = np.array([column.continuous for column in block.columns])
    flat = np.array([len(column.levels) or TURN for column in block.columns])
    return -jnp.where(smooth, jnp.log1p(block.values**2) + math.log(math.pi), np.log(flat)).sum(1)


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if not callable(loss):
        raise ValueError("loss must be a function of (params, model), such as jaxcde.loo_loss.")
    bound = functools.partial(loss)  # Partials within partials are merged.
    if bound.func is loo_loss and not bound.args and set(bound.keywords) <= {"criterion", "robust"}:
        return LeaveOneOut(**bound.keywords)
    parameters = inspect.signature(loss).parameters
    takes_rows = "rows" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return Function(loss, takes_rows and "rows" not in bound.keywords)


def read_rows(rows: Data, model: Model) -> Any:
    rows, n = as_array(rows, "rows"), len(model.sample)
    fits = traced(rows) or (rows.size and 0 <= rows.min() <= rows.max() < n)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not fits:
        raise ValueError(f"rows must be a vector of positions below {n}.")
    return rows.astype("int32")


@usual_modes()
def loo_loss(
    params: Params,
    model: Model,
    *,
    criterion: str = "likelihood",
    robust: bool = True,
    rows: Data = None,
) -> Scalar:
    """The mean leave-one-out negative log-likelihood of `model` at `params`, in y's units.

    A regression gets the mean squared error. `criterion="least_squares"` gives a density the
    integrated-squared-error form, the mean of ∫f² − 2f(Yᵢ|Xᵢ).

    With `robust`, no single row, tie or copy can drive it: copies are left out together, a tie is
    scored no finer than it was recorded, and a thin, heavy tail bounds what an outlier costs.
    `robust=False` is the plain criterion of R's np. `rows` scores only the rows at those positions,
    each against all the data, for training on mini-batches.

    >>> import jax, jaxcde as cde
    >>> model = cde.double_kernel([0, 1, 2, 3], [0, 2, 1, 3])
    >>> loss, grads = jax.value_and_grad(cde.loo_loss)(model.params, model)
    """
    loss = LeaveOneOut(criterion, bool(robust))
    if not same_structure(params, check_model(model).params):
        raise ValueError("params must be laid out as model.params is. It is not `bandwidths`.")
    rows = None if rows is None else read_rows(rows, model)
    model = model.replace(params=params)
    return _evaluate(loss, padded(model) if plain(model, rows) else model, rows)


@program(0)
def _evaluate(loss: Loss, model: Model, rows: Rows | None) -> Scalar:
    return loss(model.params, model, rows)
