"""The kernels of a block's columns, and their widths between parameters and the data's units."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxcde.data.block import ABOVE, BELOW, BOTH, TURN, Block
from jaxcde.engine.arrays import namespace
from jaxcde.kernels import NAMED, Beta, ColumnKernel, Kernel
from jaxcde.kernels.boundary import LOWER, OWN, UPPER, Reflected, Wrapped
from jaxcde.kernels.categories import Ordered, Unordered
from jaxcde.kernels.product import by_column

IMAGES = {BOTH: (OWN, LOWER, UPPER), BELOW: (OWN, LOWER), ABOVE: (OWN, UPPER)}


class Bandwidth(NamedTuple):
    """One key of `bandwidths`: a kernel for each column of a block."""

    kernels: list[ColumnKernel]
    block: Block
    rule: Any  # The rule of thumb, as a fraction of the data's spread.
    finest: float  # The narrowest kernel that the data supports, as a fraction of its resolution.
    ranked: Any = False  # Which columns are smoothed on the scale of their ranks.

    def param(self, fractions: Any) -> Any:
        """The parameters for widths given as fractions of the spread; very small for a zero."""
        xp = namespace(fractions)
        fractions = xp.maximum(fractions, 1e-18) * xp.ones(len(self.kernels))
        return by_column(self.kernels, lambda kernel, fraction: kernel.start(fraction), fractions)

    def _floor(self, own: Any, of_ranks: Any) -> Any:
        return self.param(self.finest * namespace(own).where(self.ranked, of_ranks, own))

    @property
    def floor(self) -> Any:
        """The smallest parameters that the data supports."""
        return self._floor(self.block.ties.gap, self.block.ties.rank_gap)

    def row_floors(self, rows: Any) -> Any:
        """The same for these rows of y, which a tie makes wider."""
        ties, rows = self.block.ties, slice(None) if rows is None else rows
        return self._floor(ties.resolution[rows], ties.rank_resolution[rows])

    @property
    def start(self) -> Any:
        return namespace(self.rule, self.block.ties.gap).maximum(self.param(self.rule), self.floor)

    @property
    def units(self) -> Any:
        scaled = np.array([kernel.scaled for kernel in self.kernels], bool)
        return namespace(self.block.scale).where(
            scaled & ~np.asarray(self.ranked), self.block.scale, 1
        )

    def in_units(self, params: Any) -> Any:
        return self.units * by_column(self.kernels, lambda kernel, p: kernel.bandwidth(p), params)


def column_kernels(block: Block, base: Any) -> list[ColumnKernel]:
    """The kernel that suits each column, with `base` for the continuous ones."""
    kernels: list[ColumnKernel] = []
    for k, column in enumerate(block.columns):
        if column.levels:
            kernels.append((Ordered if column.kind == "ordered" else Unordered)(len(column.levels)))
        elif column.period:
            kernels.append(_wrapped(base))
        elif isinstance(base, Beta):
            low, high = block.bounds[:, k]
            kernels.append(Beta(low, high, 1 / (high - low)))
        elif block.bounded[k]:
            kernels.append(reflected := Reflected(base, *block.bounds[:, k]))
            reflected.images = IMAGES[block.bounded[k]]
        else:
            kernels.append(base)
    return kernels


@functools.lru_cache
def _wrapped(base: Any) -> ColumnKernel:
    return Wrapped(base if isinstance(base, Kernel) else NAMED["gaussian"], TURN)  # type: ignore[arg-type]
