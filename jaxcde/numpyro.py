"""A model as a NumPyro distribution. It needs the extra `numpyro`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

import jaxcde as cde
from jaxcde.engine.arrays import traced
from jaxcde.model import DensityModel, check_model
from jaxcde.queries.exact import covariates

__all__ = ["ConditionalDensity"]


class ConditionalDensity(Distribution):
    """The distribution of y given x, differentiable in both, so a likelihood under NUTS.

    The batch has an entry for each row of x. An array x may have more leading axes. A
    `kernel_density` takes no x.

    >>> model = cde.double_kernel([0, 1, 2], [0, 1, 4])
    >>> ConditionalDensity(model, [0.5, 1.5]).log_prob(jnp.ones((3, 1))).shape
    (3, 2)
    """

    arg_constraints: Any = {}  # noqa: RUF012
    pytree_data_fields = ("model", "x", "_support")

    def __init__(self, model: cde.Model, x: Any = None, *, validate_args: Any = None) -> None:
        block, width = check_model(model).sample.y, model.sample.x.width
        if not (isinstance(model, DensityModel) and model.proper) or not all(
            c.numeric for c in block.columns
        ):
            raise ValueError('model must be a density of numbers, with form="proper".')
        shape = None
        if isinstance(x, jax.Array | np.ndarray) and x.ndim > 1 and width in (1, x.shape[-1]):
            shape = x.shape[:-1] if x.shape[-1] == width else x.shape
            x = x.reshape(-1, width)
        self.model, self.x, self._support = model, covariates(model, x), _support(block)
        if shape is None:
            shape = self.x.shape
        super().__init__(shape, (block.width,) * (block.width > 1), validate_args=validate_args)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self._support

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return cde.sample(key, self.model, self.x, sample_shape).reshape(self.shape(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self._paired(cde.log_pdf, value)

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
        return cde.mean(self.model, self.x).reshape(self.shape())

    @property
    def variance(self) -> Array:
        return cde.variance(self.model, self.x).reshape(self.shape())

    def _paired(self, ask: Callable[..., Array], value: Any) -> Array:
        """Broadcast the batch against the value, on the host if the value is there."""
        xp: Any = jnp if isinstance(value, jax.Array) else np
        given = xp.shape(value)[: xp.ndim(value) - len(self.event_shape)]
        shape, x = np.broadcast_shapes(given, self.batch_shape), self.x
        if given != shape or len(shape) != 1:
            value = xp.broadcast_to(value, shape + self.event_shape).reshape(-1, *self.event_shape)
        if x.shape and shape != self.batch_shape:
            rows = np.arange(np.prod(self.batch_shape)).reshape(self.batch_shape)
            x = jax.tree.map(lambda leaf: leaf[np.broadcast_to(rows, shape).ravel()], x)
        return ask(self.model, x, value).reshape(shape)


def _support(block: Any) -> Any:
    column = block.columns[0]
    if block.width > 1:
        if not any(block.bounded):
            return constraints.real_vector
        return constraints.independent(
            constraints.cat(list(map(_support, block.each_column())), -1), 1
        )
    if column.levels:
        return constraints.integer_interval(min(column.levels), max(column.levels))
    if block.counts:
        return constraints.nonnegative_integer
    if column.period:
        return constraints.interval(0.0, column.period)
    if traced(block.support) or not block.bounded[0]:
        return constraints.real
    low, high = np.asarray(block.support)[:, 0].tolist()
    if np.isinf(low) or np.isinf(high):
        return constraints.less_than_eq(high) if np.isinf(low) else constraints.greater_than_eq(low)
    return constraints.interval(low, high)
