"""What one column's order statistics say of its scale and its ties.

Each function takes a column and a mask of the rows that count, in NumPy or in JAX.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde.engine.arrays import compiled_if_traced, namespace
from jaxcde.kernels.beta import UNIFORM_SD

MANY_ROWS = 2**15  # From here on, shortcuts are worth their checks.


def map_columns(function: Callable[..., Any], matrix: Any, *shared: Any) -> Any:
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
    return ordered, _starts(ordered) & (ordered < xp.inf)


def _starts(ordered: Any) -> Any:
    xp = namespace(ordered)
    return xp.concatenate([xp.ones(1, bool), ordered[1:] != ordered[:-1]])


def _distinct(ordered: Any, fresh: Any, ranks: Any) -> Any:
    """The distinct values with these ranks, from 0."""
    if namespace(ordered, fresh, ranks) is np:
        return ordered[np.flatnonzero(fresh)[ranks] if fresh.any() else 0 * ranks]
    return ordered[jnp.searchsorted(jnp.cumsum(fresh), ranks + 1)]


def _quartiles(ordered: Any, fresh: Any) -> Any:
    """Of the distinct values, so that an atom cannot make them equal."""
    count = namespace(fresh).count_nonzero(fresh)
    ranks = namespace(count).stack([count // 4, count // 2, count - count // 4 - 1])
    return _distinct(ordered, fresh, ranks)


def median(values: Any, mask: Any) -> Any:
    """The lower one, of the values that are not NaN."""
    xp, mask = namespace(values, mask), mask & (values == values)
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
    place = levels * (fresh.sum() - 1)
    low, high = (_distinct(ordered, fresh, end(place).astype(int)) for end in (xp.floor, xp.ceil))
    return low + place % 1 * (high - low)


def edges(column: Any, live: Any, cells: Any, most: int) -> Any:
    """Bounds of so many equally filled cells, or all values if they are few. The last repeats."""
    xp, (ordered, fresh) = namespace(column, live, cells), _runs(column, live)
    steps, count = np.arange(most + 1), fresh.sum()
    places = xp.minimum(steps, cells) * xp.maximum(live.sum() - 1, 0) // xp.maximum(cells, 1)
    every = _distinct(ordered, fresh, xp.minimum(steps, count - 1))
    return xp.where(count > 0, xp.where(count <= cells + 1, every, ordered[places]), 0)


class Ties(NamedTuple):
    """How finely a column is recorded, in its own units and in those of its ranks."""

    gap: Any  # The typical distance between neighbouring distinct values.
    rank_gap: Any
    resolution: Any  # For each row, the width that its tie would fill if spread out; 0 if untied.
    rank_resolution: Any


def _groups(column: Any, live: Any) -> tuple[Any, Any, Any, Any]:
    """The live values in order, the row of each, and the bounds of its run of equal values."""
    xp = namespace(column, live)
    values = xp.where(live, column, xp.inf if column.dtype.kind == "f" else 2**31 - 1)
    order = xp.argsort(values)
    ordered = values[order]
    index, starts = xp.arange(len(order), dtype="int32"), _starts(ordered)
    running: Any = np.maximum.accumulate if xp is np else jax.lax.cummax
    # Where a run starts, the one before it ends.
    left, right = (running(index * flags) for flags in (starts, xp.roll(starts, -1)[::-1]))
    return ordered, order, left, len(order) - right[::-1]


def _repeats(values: Any, times: int) -> bool:
    """Whether a value occurs more than so often. On the host, this is far cheaper than groups."""
    ordered = np.sort(values)
    return bool((ordered[times:] == ordered[:-times]).any())


def unsort(order: Any, values: Any) -> Any:
    if isinstance(values, jax.Array):
        return values.at[order].set(values, unique_indices=True)
    out = np.empty_like(values)
    out[order] = values
    return out


def ties(column: Any, live: Any) -> Ties:
    xp = namespace(column, live)
    # In a large sample, float32 ties a few rows by chance, far too finely to matter.
    chance = min(len(column) // MANY_ROWS, 32)
    if xp is np and chance > 1 and not _repeats(column.astype(np.float32, copy=False), chance):
        gap, none = 1 / live.sum(), np.zeros(len(column), np.float32)
        return Ties(gap, gap, none, none)
    # Values that differ by a float64 rounding error are tied too.
    _, order, left, right = _groups(column.astype(np.float32), live)
    total, count = live.sum(), right - left
    fresh = (left == xp.arange(len(left))) & (left < total)
    ordered = xp.where(left < total, column[order], 0)
    low, _, high = _quartiles(ordered, fresh)
    before, after = xp.maximum(left - 1, 0), xp.minimum(right, total - 1)
    gap = median(ordered - ordered[before], fresh & (left > 0))
    sides = (left > 0) * 1 + (right < total)
    beside = xp.maximum(
        xp.where(left > 0, count[before], 1), xp.where(right < total, count[after], 1)
    )
    width = count * (ordered[after] - ordered[before]) / xp.maximum(sides * beside, 1)
    width = xp.clip(width, gap, xp.maximum(gap, high - low))
    first, last = (xp.arcsin(xp.sqrt(xp.minimum(end / total, 1))) for end in (left, right))
    angle = (last - first) / UNIFORM_SD
    rank_gap = median(angle, fresh & (count < total))
    tied = (count > 1) & (left < total)
    resolutions = (
        xp.where(tied, resolution, 0) for resolution in (width, xp.maximum(angle, rank_gap))
    )
    return Ties(gap, rank_gap, *(unsort(order, resolution) for resolution in resolutions))


def tie_counts(column: Any, live: Any) -> Any:
    """How many live rows share each row's value."""
    _, order, left, right = _groups(column, live)
    return unsort(order, right - left)


@compiled_if_traced
def copies(matrix: Any, live: Any, cell: Any) -> Any:
    """A label for each row, which it shares with its exact copies only.

    Rows of coarse data also coincide by chance, and those are the data. So equal rows are copies
    only where the ties in the single columns would seldom have produced them, and where `cell`,
    the volume to which a standardised row is recorded, is small.
    """
    xp = namespace(matrix, live)
    matrix = matrix.astype(np.float32, copy=False)
    bits = xp.where(matrix == 0, np.float32(0), matrix).view(np.uint32)  # -0.0 has other bits.
    odd = np.random.default_rng(0).integers(2**31, size=(2, bits.shape[1]), dtype=np.uint32) * 2 + 1
    if xp is np and not _repeats((bits * odd.astype(np.uint64).prod(0)).sum(1), 1):
        return np.arange(len(live), dtype=np.int32)
    mixed = bits * odd[0]
    hashes = (((mixed ^ (mixed >> 15)) * odd[1]).sum(1, dtype=np.uint32) >> 1).astype(np.int32)
    _, order, left, right = _groups(hashes, live)
    count, total = unsort(order, right - left), live.sum()
    others = xp.maximum(map_columns(tie_counts, matrix, live) - count[:, None], 0)
    by_chance = total * (others / total).prod(1)
    copied = live & (4 * by_chance < count - 1) & (count <= xp.maximum(total**0.5, total / 20))
    first = unsort(order, order[left])
    copied &= (cell < 0.05) & (bits == bits[first]).all(1)  # Equal hashes may be chance too.
    return xp.where(copied, first, xp.arange(len(live))).astype(np.int32)
