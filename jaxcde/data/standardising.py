"""From a matrix in the data's units to a `Block`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcde.data import statistics
from jaxcde.data.block import ABOVE, BELOW, BOTH, COARSE, FARTHEST, TURN, Block
from jaxcde.data.columns import Column
from jaxcde.engine.arrays import (
    compiled_if_traced,
    epsilon,
    namespace,
    real,
    traced,
)

FEW_ROWS = 4096  # That stand for a large sample.


def standardised(
    matrix: Any, columns: Sequence[Column], weights: Any, support: Any, basis: Any, any_scale: bool
) -> Block:
    """Standardise by the mean and standard deviation after outliers are drawn in.

    Missing values take the median. `support` is None or has shape (2, d). A `basis`
    dictates the standardisation, and with a centre of 0 keeps the digits of small values. If
    `any_scale` will do, a large sample takes that of a few rows.
    """
    free = np.array([column.continuous for column in columns], bool)
    fixed_scale = np.array([(column.period or TURN) / TURN for column in columns])
    finite = namespace(matrix).isfinite(matrix)
    whole = not traced(matrix) and finite.all()
    matrix = matrix if whole else namespace(matrix).where(finite, matrix, 0)
    live = weights > 0
    # The origin comes off on the host if it can, while the data is still in float64.
    some, rows = _frozen(matrix), finite.all(1) & (True if traced(live) else live)
    judged = slice(None)
    if not traced(matrix) and len(matrix) > statistics.MANY_ROWS:
        judged = slice(None, None, len(matrix) // FEW_ROWS if any_scale else 1)
        some = some if rows.all() else some[rows]
        some = some[:: len(some) // FEW_ROWS + 1]
        rows = np.ones(len(some), bool)
    origin = statistics.map_columns(statistics.fences, some, rows)[1]
    xp = namespace(origin)
    origin = xp.where(free & xp.isfinite(origin), origin, 0).astype(real())
    origin = origin if basis is None else origin * (basis["centre"] != 0)
    centred = _centre(matrix, origin)
    centred = centred if whole else namespace(centred, finite).where(finite, centred, 0)

    if support is None:
        support = np.array([[-np.inf], [np.inf]]) * np.ones(len(columns))
    low, high = np.ones((2, 1), bool) if traced(support) else np.isfinite(support)
    bounded = free * np.select([low & high, low, high], [BOTH, BELOW, ABOVE])
    if basis is None or "fences" not in basis:
        shift, scale, fences = _location_and_scale(
            centred[judged], weights[judged], free, fixed_scale
        )
    else:
        fences = basis["fences"] - origin
    if basis is not None:
        shift, scale = (a.astype(real()) for a in (basis["centre"] - origin, basis["scale"]))
    fields = _standardise(centred, support - origin, fences, shift, scale)
    return Block(
        origin=origin,
        support=support,
        shift=shift,
        scale=scale,
        numbers=tuple(_numbers(column) for column in columns if column.levels),
        columns=tuple(columns),
        bounded=tuple(bounded.tolist()),
        coarse=_is_coarse(origin, scale),
        ties=None,
        **fields,
    )


def _numbers(column: Column) -> np.ndarray:
    return np.array(column.levels if column.held else range(len(column.levels)), float)


def _is_coarse(origin: Any, scale: Any) -> bool:
    return not traced(origin, scale) and bool((epsilon() * abs(origin) > COARSE * scale).any())


def _centre(matrix: Any, origin: Any) -> Any:
    if traced(matrix) or len(matrix) <= statistics.MANY_ROWS:
        return matrix - origin
    # Many rows are worth working on in their final precision, and on an accelerator.
    with np.errstate(over="ignore"):  # A row without weight may hold anything.
        centred = np.subtract(matrix, origin, out=np.empty_like(matrix, real()))
    far = jax.default_backend() != "cpu" and len(matrix) > 16 * statistics.MANY_ROWS
    return jax.device_put(centred) if far else centred


@compiled_if_traced
def _location_and_scale(centred: Any, weights: Any, free: Any, fixed_scale: Any) -> tuple[Any, ...]:
    xp, live = namespace(centred, weights), weights > 0
    fences = statistics.map_columns(statistics.fences, centred, live)[::2]
    varies = fences[1] > fences[0]
    unit = xp.where(varies, _frozen(fences[1] - fences[0]), 1)  # Keeps the squares in range.
    drawn = xp.clip(centred, *fences) / unit
    shares = (weights / weights.sum()).astype(drawn.dtype)[:, None]
    mean = (shares * drawn).sum(0)
    spread = unit * xp.sqrt(xp.where(varies, (shares * (drawn - mean) ** 2).sum(0), 1))
    shift = xp.where(free, unit * mean, 0).astype(real())
    return shift, xp.where(free, spread, fixed_scale).astype(real()), fences


@compiled_if_traced
def _standardise(centred: Any, support: Any, fences: Any, shift: Any, scale: Any) -> dict[str, Any]:
    xp = namespace(centred, support, shift)

    def standard(centred: Any) -> Any:
        reach = xp.minimum(FARTHEST * scale.astype(centred.dtype), 1e38)
        return xp.clip(centred - shift, -reach, reach) / scale

    return {"values": standard(centred), "fences": standard(fences), "bounds": standard(support)}


def with_ties(block: Block, live: Any) -> Block:
    if block.ties is not None:
        return block
    smooth = np.array([not column.levels for column in block.columns], bool)
    return block.replace(ties=_ties(block.values, live, smooth))


@compiled_if_traced
def _ties(values: Any, live: Any, smooth: Any) -> statistics.Ties:
    ties = statistics.map_columns(statistics.ties, values, live)
    return statistics.Ties(*(part * smooth for part in ties))


def _frozen(values: Any) -> Any:
    return jax.lax.stop_gradient(values) if isinstance(values, jax.Array) else values
