"""What one column's order statistics say of its scale and its ties.

Each function takes a column and a mask of the rows that count, in NumPy or in JAX.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcde.engine.arrays import compiled_if_traced, namespace
from jaxcde.kernels.beta import UNIFORM_SD


def per_column(function: Callable[..., Any], matrix: Any, *shared: Any) -> Any:
    """Apply `function` to each column, and stack its results along a last axis."""
    if namespace(matrix, shared) is np and matrix.shape[1]:
        results = [function(np.ascontiguousarray(column), *shared) for column in matrix.T]
        return jax.tree.map(lambda *parts: np.stack(parts, -1), *results)
    return _mapped(function, matrix, shared)


@jax.jit(static_argnums=0)
def _mapped(function: Callable[..., Any], matrix: Any, shared: Any) -> Any:
    return jax.vmap(lambda column: function(column, *shared), 1, -1)(matrix)


def _runs(column: Any, live: Any) -> tuple[Any, Any]:
    """The live values in order, then infinities; and where each distinct value starts."""
    xp = namespace(column, live)
    ordered = xp.sort(xp.where(live, column, xp.inf))
    fresh = xp.concatenate([xp.ones(1, bool), ordered[1:] != ordered[:-1]])
    return ordered, fresh & xp.isfinite(ordered)


def _quartiles(ordered: Any, fresh: Any) -> Any:
    """Of the distinct values, so that an atom cannot make them equal."""
    xp = namespace(ordered)
    rank = xp.cumsum(fresh)
    count = rank[-1]
    return ordered[
        xp.searchsorted(rank, xp.stack([count // 4 + 1, count // 2 + 1, count - count // 4]))
    ]


def _median(values: Any, mask: Any) -> Any:
    xp = namespace(values, mask)
    middle = xp.sort(xp.where(mask, values, xp.inf))[xp.maximum(mask.sum() - 1, 0) // 2]
    return xp.where(mask.any(), middle, 0)


def fences(column: Any, live: Any) -> Any:
    """Tukey's far fences, with the median between them."""
    low, middle, high = _quartiles(*_runs(column, live))
    return namespace(low).stack([low - 3 * (high - low), middle, high + 3 * (high - low)])


def landmarks(column: Any, live: Any, levels: Any) -> Any:
    """Quantiles of the distinct values."""
    xp = namespace(column, live, levels)
    ordered, fresh = _runs(column, live)
    rank = xp.cumsum(fresh)
    place = levels * (rank[-1] - 1)
    low, high = (ordered[xp.searchsorted(rank, end(place) + 1)] for end in (xp.floor, xp.ceil))
    return low + place % 1 * (high - low)


class Ties(NamedTuple):
    """How finely a column is recorded, in its own units and in those of its ranks."""

    gap: Any  # The typical distance between neighbouring distinct values.
    rank_gap: Any
    grain: Any  # For each row, the width that its tie would fill if spread out; 0 if untied.
    rank_grain: Any


def _groups(column: Any, live: Any) -> tuple[Any, Any, Any, Any]:
    """The live values in order, the row of each, and the bounds of its run of equal values."""
    xp = namespace(column, live)
    values = xp.where(live, column, xp.inf if column.dtype.kind == "f" else 2**31 - 1)
    order = xp.argsort(values)
    ordered = values[order]
    sides = (xp.searchsorted(ordered, ordered, side=side) for side in ("left", "right"))
    return ordered, order, *sides


def _unsort(order: Any, values: Any) -> Any:
    if isinstance(values, jax.Array):
        return values.at[order].set(values, unique_indices=True)
    out = np.empty_like(values)
    out[order] = values
    return out


def ties(column: Any, live: Any) -> Ties:
    xp = namespace(column, live)
    # Values that differ by a float64 rounding error are tied too.
    _, order, left, right = _groups(column.astype(np.float32), live)
    total, count = live.sum(), right - left
    fresh = (left == xp.arange(len(left))) & (left < total)
    ordered = xp.where(left < total, column[order], 0)
    low, _, high = _quartiles(ordered, fresh)
    before, after = xp.maximum(left - 1, 0), xp.minimum(right, total - 1)
    gap = _median(ordered - ordered[before], fresh & (left > 0))
    sides = (left > 0) * 1 + (right < total)
    beside = xp.maximum(
        xp.where(left > 0, count[before], 1), xp.where(right < total, count[after], 1)
    )
    width = count * (ordered[after] - ordered[before]) / xp.maximum(sides * beside, 1)
    width = xp.clip(width, gap, xp.maximum(gap, high - low))
    first, last = (xp.arcsin(xp.sqrt(xp.minimum(end / total, 1))) for end in (left, right))
    angle = (last - first) / UNIFORM_SD
    rank_gap = _median(angle, fresh & (count < total))
    tied = (count > 1) & (left < total)
    grains = (xp.where(tied, grain, 0) for grain in (width, xp.maximum(angle, rank_gap)))
    return Ties(gap, rank_gap, *(_unsort(order, grain) for grain in grains))


def tie_counts(column: Any, live: Any) -> Any:
    """How many live rows share each row's value."""
    _, order, left, right = _groups(column, live)
    return _unsort(order, right - left)


@compiled_if_traced
def copies(matrix: Any, live: Any, cell: Any) -> Any:
    """A label for each row, which it shares with its exact copies only.

    Rows of coarse data also coincide by chance, and those are the data. So equal rows are copies
    only where the ties in the single columns would seldom have produced them, and where `cell`,
    the volume to which a standardised row is recorded, is small.
    """
    xp = namespace(matrix, live)
    matrix = matrix.astype(np.float32)
    matrix = xp.where(matrix == 0, np.float32(0), matrix)  # -0.0 has other bits.
    odd = (
        np.random.default_rng(0).integers(2**31, size=(2, matrix.shape[1]), dtype=np.uint32) * 2 + 1
    )
    mixed = matrix.view(np.uint32) * odd[0]
    hashes = (((mixed ^ (mixed >> 15)) * odd[1]).sum(1, dtype=np.uint32) >> 1).astype(np.int32)
    _, order, left, right = _groups(hashes, live)
    count, total = _unsort(order, right - left), live.sum()
    others = xp.maximum(per_column(tie_counts, matrix, live) - count[:, None], 0)
    by_chance = total * (others / total).prod(1)
    copied = live & (4 * by_chance < count - 1) & (count <= xp.maximum(total**0.5, total / 20))
    return xp.where(
        copied & (cell < 0.05), _unsort(order, order[left]), xp.arange(len(live))
    ).astype(np.int32)
