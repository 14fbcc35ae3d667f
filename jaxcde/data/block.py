"""The covariates or the responses, standardised, with the way back to their units."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data import statistics
from jaxcde.data.columns import Column
from jaxcde.data.reading import read
from jaxcde.engine.arrays import compiled_if_traced, epsilon, namespace, real, traced, within
from jaxcde.engine.devices import replicated
from jaxcde.engine.pytree import Pytree, static

LARGE = 1e9  # Standardised values stop here, so that their squares stay finite.
REMOTE = 30.0  # Standard deviations of x beyond which a row has no neighbours.
TURN = 4.0  # The standardised length of a period, at which uniform data has a spread of about 1.


class Points(Pytree):
    """Query points in the data's units. `rest` holds what the cast of `values` dropped."""

    values: Any
    rest: Any
    single: bool = static()


class Block(Pytree):
    """Columns as (value − origin − shift)/scale. Levels are their positions."""

    values: Any  # (n, d)
    origin: Any  # Two numbers hold the centre, since one float32 would lose its last digits.
    shift: Any
    scale: Any
    fences: Any  # (2, d), standardised: where outliers begin.
    support: Any  # (2, d), in the data's units.
    bounds: Any  # The same, standardised.
    ties: statistics.Ties
    columns: tuple[Column, ...] = static()
    bounded: tuple[bool, ...] = static()
    coarse: bool = static()  # Whether answers in the data's units would drown in rounding.

    @classmethod
    def of(cls, matrix: Any, columns: Sequence[Column], weights: Any, support: Any = None) -> Self:
        """Standardise by the mean and standard deviation after outliers are drawn in.

        Missing values take the median. `support` is None or has shape (2, d).
        """
        free = np.array([column.continuous for column in columns], bool)
        fixed_scale = np.array([(column.period or TURN) / TURN for column in columns])
        finite = namespace(matrix).isfinite(matrix)
        if traced(matrix) or not finite.all():
            matrix = namespace(matrix).where(finite, matrix, 0)
        live = weights > 0
        # The origin comes off on the host if it can, while the data is still in float64.
        some, rows = _frozen(matrix), finite.all(1) & (True if traced(live) else live)
        if not traced(matrix) and len(matrix) > statistics.LARGE:
            some = some if rows.all() else some[rows]
            some = some[:: len(some) // 4096 + 1]
            rows = np.ones(len(some), bool)
        origin = statistics.per_column(statistics.fences, some, rows)[1]
        xp = namespace(origin)
        origin = xp.where(free & xp.isfinite(origin), origin, 0).astype(real())
        centred = _centre(matrix, origin, finite)

        if support is None:
            support = np.array([[-np.inf], [np.inf]]) * np.ones(len(columns))
        bounded = free & (True if traced(support) else np.isfinite(support).any(0))
        smooth = np.array([not column.levels for column in columns], bool)
        fields = _standardise(centred, support - origin, weights, free, smooth, fixed_scale)
        return cls(
            origin=origin,
            support=support,
            columns=tuple(columns),
            bounded=tuple(bounded.tolist()),
            coarse=is_coarse(origin, fields["scale"]),
            **fields,
        )

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def log_scale(self) -> Array:
        """What a log-density loses on its way back to the data's units."""
        return jnp.log(self.scale).sum()

    def points(self, data: Any, argument: str) -> Points:
        """Read a query, on the host."""
        if isinstance(data, Points):
            return data
        plain = all(column.continuous for column in self.columns)
        # Floats on the device have no digits to rescue, so only their shape is read.
        direct = plain and isinstance(data, jax.Array) and jnp.issubdtype(data.dtype, jnp.floating)
        table = read(np.broadcast_to(0.0, data.shape) if direct else data, argument, self.columns)
        single = len(table.shape) == (self.width > 1)
        if direct:
            return Points(replicated(data), None, single)
        matrix = table.encode(self.columns, argument)
        if traced(matrix):
            return Points(matrix, None, single)
        finite = np.isfinite(matrix)
        largest = np.finfo(real()).max
        values = np.where(finite, np.clip(matrix, -largest, largest), matrix).astype(real())
        rest = np.subtract(matrix, values, out=np.zeros_like(matrix), where=abs(values) < largest)
        return Points(values, rest.astype(real()), single)

    def standardise(self, points: Points) -> tuple[Array, Array, Array]:
        """Finite (m, d) coordinates, and which rows held a NaN and which an infinity."""
        values = points.values.reshape(-1, self.width).astype(real())
        missing, infinite = jnp.isnan(values), jnp.isinf(values)
        centred = jnp.where(missing | infinite, 0, values - self.origin - self.shift)
        if points.rest is not None:
            centred += points.rest
        reach = jnp.minimum(LARGE * self.scale, 1e38)
        z = jnp.clip(centred, -reach, reach) / self.scale
        z = jnp.where(infinite, jnp.where(values > 0, LARGE, -LARGE), z)
        if any(self.bounded):  # A point on a bound must not be rounded to beyond it.
            slack = 8 * epsilon() * (1 + abs(z) + jnp.minimum(abs(self.origin) / self.scale, 1e3))
            excess = jnp.clip(z, *self.bounds) - z
            z += jax.lax.stop_gradient(jnp.where(abs(excess) <= slack, excess, 0))
        return z, missing.any(1), infinite.any(1)

    def offsets(self, z: Array) -> Array:
        """In the data's units, less the centre. A level that is no number stays its position."""
        out = self.scale * z
        for k, column in enumerate(self.columns):
            if column.levels and column.numeric:
                level = jnp.asarray(column.levels, real())[jnp.nan_to_num(z[..., k]).astype(int)]
                out = out.at[..., k].set(jnp.where(jnp.isnan(z[..., k]), jnp.nan, level))
        return out

    def uncentre(self, offsets: Array) -> Array:
        return self.origin + (self.shift + offsets)

    def restore(self, z: Array) -> Array:
        """Points back in the data's units, and not rounded out of the support."""
        return within(self.uncentre(self.offsets(z)), *self.support)

    def check_precision(self, argument: str) -> None:
        if self.coarse:
            raise ValueError(
                f"{argument} is too far from zero, for its spread, for {real()} to hold the "
                "answer. Subtract an offset from it, or enable x64: "
                'jax.config.update("jax_enable_x64", True).'
            )

    def names(self, argument: str) -> list[str]:
        unnamed = [argument] if self.width == 1 else [f"{argument}[{k}]" for k in range(self.width)]
        return [u if c.name is None else str(c.name) for u, c in zip(unnamed, self.columns)]


def is_coarse(origin: Any, scale: Any) -> bool:
    return not traced(origin, scale) and bool((epsilon() * abs(origin) > 0.01 * scale).any())


def _centre(matrix: Any, origin: Any, finite: Any) -> Any:
    if traced(matrix) or len(matrix) <= statistics.LARGE:
        return namespace(matrix).where(finite, matrix - origin, 0)
    # Many rows are worth working on in their final precision, and on an accelerator.
    with np.errstate(over="ignore"):  # A row without weight may hold anything.
        centred = np.subtract(matrix, origin, out=np.empty_like(matrix, real()))
    centred[~finite] = 0
    far = jax.default_backend() != "cpu" and len(matrix) > 16 * statistics.LARGE
    return jax.device_put(centred) if far else centred


@compiled_if_traced
def _standardise(
    centred: Any, support: Any, weights: Any, free: Any, smooth: Any, fixed_scale: Any
) -> dict[str, Any]:
    xp, live = namespace(centred, support, weights), weights > 0
    fences = statistics.per_column(statistics.fences, centred, live)[::2]
    varies = fences[1] > fences[0]
    unit = xp.where(varies, _frozen(fences[1] - fences[0]), 1)  # Keeps the squares in range.
    drawn = xp.clip(centred, *fences) / unit
    shares = (weights / weights.sum()).astype(drawn.dtype)[:, None]
    mean = (shares * drawn).sum(0)
    spread = unit * xp.sqrt(xp.where(varies, (shares * (drawn - mean) ** 2).sum(0), 1))
    shift = xp.where(free, unit * mean, 0).astype(real())
    scale = xp.where(free, spread, fixed_scale).astype(real())

    def standard(centred: Any) -> Any:
        reach = xp.minimum(LARGE * scale.astype(centred.dtype), 1e38)
        return xp.clip(centred - shift, -reach, reach) / scale

    values = standard(centred)
    ties = statistics.per_column(statistics.ties, values, live)
    return {
        "values": values,
        "shift": shift,
        "scale": scale,
        "fences": standard(fences),
        "bounds": standard(support),
        "ties": statistics.Ties(*(part * smooth for part in ties)),
    }


def _frozen(values: Any) -> Any:
    return jax.lax.stop_gradient(values) if isinstance(values, jax.Array) else values
