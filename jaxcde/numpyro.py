"""A model as a NumPyro distribution. It needs the extra `numpyro`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

import jaxcde as cde
from jaxcde.data.block import ABOVE, BELOW, BOTH, Block
from jaxcde.engine.arrays import namespace, to_host
from jaxcde.engine.modes import usual_modes
from jaxcde.model import DensityModel, check_model
from jaxcde.queries.exact import covariates

__all__ = ["ConditionalDensity"]


class ConditionalDensity(Distribution):
    """The distribution of y given x, differentiable in both, so a likelihood under NUTS.

    The batch has an entry for each row of x. An array x may have more leading axes, and its last
    holds the covariates unless the model's x had shape (n,). A `kernel_density` takes no x.

    >>> model = cde.double_kernel([0, 1, 2], [0, 1, 4])
    >>> ConditionalDensity(model, [0.5, 1.5]).log_prob(jnp.ones((3, 1))).shape
    (3, 2)
    """

    arg_constraints: Any = {}  # noqa: RUF012
    pytree_data_fields = ("model", "x", "_support")
    pytree_aux_fields = ("_rows",)

    @usual_modes()
    def __init__(self, model: cde.Model, x: Any = None, *, validate_args: Any = None) -> None:
        block, columns = check_model(model).sample.y, model.sample.x.columns
        if not (isinstance(model, DensityModel) and model.proper) or not all(
            c.held for c in block.columns
        ):
            raise ValueError('model must be a density of numbers, with form="proper".')
        shape, width = None, len(columns)
        if isinstance(x, jax.Array | np.ndarray) and x.ndim > 1 and width in (1, x.shape[-1]):
            shape = x.shape[:-1] if x.shape[-1] == width and not columns[0].flat else x.shape
            x = x.reshape(-1, width)
        self.model, self.x, self._support = model, covariates(model, x), _support(block)
        self._rows = self.x.shape if shape is None else shape
        events = (block.width,) * (block.width > 1)
        super().__init__(self._rows, events, validate_args=validate_args)

    @property
    def _stacked(self) -> tuple[int, ...]:
        """The axes that `scan` or `vmap` have put in front of every leaf."""
        return np.shape(self.model.sample.live)[:-1]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._stacked + self._rows

    @property
    def support(self) -> Any:  # type: ignore[override]
        if not self._stacked:
            return self._support
        room = len(self._stacked) + np.arange(len(self._rows + self.event_shape))
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, room.tolist()), self._support)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if self._stacked:
            each = jax.vmap(lambda one, key: one.sample(key, sample_shape), 0, len(sample_shape))
            return each(self, jax.random.split(key, self._stacked[0]))
        return cde.sample(key, self.model, self.x, sample_shape).reshape(self.shape(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self._paired(_log_pdf, value)

    def cdf(self, value: Any) -> Array:
        return self._paired(cde.cdf, value)

    def icdf(self, q: Any) -> Array:
        def one(model: cde.Model, x: Any, levels: Array) -> Array:
            if not x.shape:
                return cde.quantile(model, x, levels)
            return jax.vmap(lambda x, q: cde.quantile(model, x, q))(x, levels)

        return self._paired(one, jnp.asarray(q))

    @property
    def mean(self) -> Array:
        return self._moment(cde.mean)

    @property
    def variance(self) -> Array:
        return self._moment(cde.variance)

    def _moment(self, ask: Callable[..., Array]) -> Array:
        if self._stacked:
            return jax.vmap(lambda one: one._moment(ask))(self)
        return ask(self.model, self.x).reshape(self.shape())

    @usual_modes()
    def _paired(self, ask: Callable[..., Array], value: Any) -> Array:
        """Broadcast the batch against the value, on the host if the value is there."""
        xp: Any = jnp if isinstance(value, jax.Array) else np
        given = xp.shape(value)[: xp.ndim(value) - len(self.event_shape)]
        shape, x = np.broadcast_shapes(given, self.batch_shape), self.x
        if self._stacked:
            axis = len(shape) - len(self.batch_shape)
            each = jax.vmap(lambda one, value: one._paired(ask, value), (0, axis), axis)
            return each(self, xp.broadcast_to(value, shape + self.event_shape))
        if given != shape or len(shape) != 1:
            value = xp.broadcast_to(value, shape + self.event_shape).reshape(-1, *self.event_shape)
        if x.shape and shape != self.batch_shape:
            rows = np.arange(np.prod(self.batch_shape)).reshape(self.batch_shape)
            x = jax.tree.map(lambda leaf: leaf[np.broadcast_to(rows, shape).ravel()], x)
        return ask(self.model, x, value).reshape(shape)


def _log_pdf(model: cde.Model, x: Any, y: Any) -> Array:
    """A number that is none of the levels has no probability."""
    block = model.sample.y
    if not any(column.levels for column in block.columns):
        return cde.log_pdf(model, x, y)
    xp, y = namespace(y), y.reshape(-1, block.width)
    parts, known = list(y.T), []
    for k, column in enumerate(block.columns):
        if column.levels:
            known.append(_Levels(column.levels)(parts[k]))
            parts[k] = xp.where(known[-1], parts[k], column.levels[0])
    values = cde.log_pdf(model, x, xp.stack(parts, 1))
    return jnp.where(functools.reduce(xp.logical_and, known), values, -jnp.inf)


class _Levels(constraints.Constraint):
    is_discrete = True

    def __init__(self, levels: Any) -> None:
        self.levels = tuple(levels)

    @usual_modes()
    def __call__(self, x: Any) -> Any:
        xp = namespace(x)  # 0.1 in float32 is still the level 0.1.
        return (xp.asarray(x, "float32")[..., None] == np.array(self.levels, "float32")).any(-1)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.full(jnp.shape(prototype), self.levels[0])

    def tree_flatten(self) -> Any:
        return (), ((), {"levels": self.levels})


def _support(block: Block) -> Any:
    column = block.columns[0]
    if block.width > 1:
        if not any(block.bounded) and not any(each.levels for each in block.columns):
            return constraints.real_vector
        return constraints.independent(
            constraints.cat(list(map(_support, block.each_column())), -1), 1
        )
    if column.levels:
        first = int(min(column.levels))
        if sorted(column.levels) == list(range(first, first + len(column.levels))):
            return constraints.integer_interval(first, max(column.levels))
        return _Levels(column.levels)
    if block.counts:
        return constraints.nonnegative_integer
    if column.period:
        return constraints.interval(0.0, column.period)
    low, high = to_host(block.support)[:, 0]
    return {
        BOTH: constraints.interval(low, high),
        BELOW: constraints.greater_than_eq(low),
        ABOVE: constraints.less_than_eq(high),
    }.get(block.bounded[0], constraints.real)
