"""Where a density of one column lives, and the knots that resolve it there."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.arrays import epsilon, within
from jaxcde.engine.tiles import batch_max
from jaxcde.kernels.beta import Beta
from jaxcde.kernels.boundary import NormalScores, Wrapped
from jaxcde.kernels.categories import Unordered
from jaxcde.kernels.product import ProductKernel

CELLS_PER_WIDTH = 4
REFINEMENTS = 3
SUBDIVISION = 8  # Where knots are dear to place, only every so many are, and the rest lie between.


def cell_count(refinement: int = 0) -> int:
    """A table has the coarsest count. A rough density is first laid on a finer one."""
    return min((512 if epsilon() > 1e-10 else 1024) * 8**refinement, 2**15)


class Domain:
    """A stretch of one column, which takes so many `cells` to resolve."""

    cells: Any
    periodic = False
    gaps = False  # Whether a cell may span a gap in the density.

    def knots(self, cells: int) -> Array:
        raise NotImplementedError

    def refinement(self) -> Array:
        counts = jnp.array([cell_count(k) for k in range(REFINEMENTS - 1)])
        return (lax.stop_gradient(self.cells) > counts).sum()

    def resolved(self, use: Callable[[int], Any]) -> Any:
        """`use` the coarsest refinement that will do."""
        ways = [lambda k=k: use(k) for k in range(REFINEMENTS)]
        return lax.switch(batch_max(self.refinement()), ways)


@dataclasses.dataclass
class Interval(Domain):
    """[low, high], in which the density has no feature narrower than `width`."""

    low: Any
    high: Any
    width: Any
    periodic: bool = False

    @property
    def cells(self) -> Any:  # type: ignore[override]
        return CELLS_PER_WIDTH * (self.high - self.low) / self.width

    def knots(self, cells: int) -> Array:
        fractions = jnp.linspace(0, 1, cells + 1)
        return within(self.low + (self.high - self.low) * fractions, self.low, self.high)


class Line(Domain):
    """The stretches within `reach` of a row, laid end to end, so that gaps cost no knots."""

    gaps = True

    def __init__(self, rows: Array, reach: Any, width: Any, low: Any, high: Any) -> None:
        self.rows, self.low, self.high = jnp.sort(rows), low, high
        self.places = jnp.pad(jnp.cumsum(jnp.minimum(jnp.diff(self.rows), 2 * reach)), (1, 0))
        before, after = (
            jnp.minimum(end, reach) for end in (self.rows[0] - low, high - self.rows[-1])
        )
        self.packed = Interval(-before, self.places[-1] + after, width)
        self.cells = self.packed.cells

    def knots(self, cells: int) -> Array:
        places = self.packed.knots(cells)
        row = jnp.searchsorted((self.places[1:] + self.places[:-1]) / 2, places)
        knots = within(self.rows[row] + (places - self.places[row]), self.low, self.high)
        return lax.cummax(knots)  # Far out, rounding may swap two.


class Arc(Domain):
    """A beta kernel's interval, by the angle in which the kernel has one width everywhere."""

    def __init__(self, kernel: Beta, width: Array) -> None:
        self.low = kernel.low
        self.high = kernel.high
        self.angles = Interval(0.0, math.pi / 2, width)
        self.cells = self.angles.cells

    def knots(self, cells: int) -> Array:
        points = self.low + (self.high - self.low) * jnp.sin(self.angles.knots(cells)) ** 2
        return within(points, self.low, self.high)


class Union(Domain):
    """For a sum of densities, each of which places an equal part of the knots."""

    def __init__(self, domains: Sequence[Domain]) -> None:
        self.domains, self.periodic = domains, domains[0].periodic
        self.gaps = any(domain.gaps for domain in domains)
        self.cells = len(domains) * jnp.stack([domain.cells for domain in domains]).max()

    def knots(self, cells: int) -> Array:
        step = 1 if self.gaps or cells % SUBDIVISION else SUBDIVISION
        knots = jnp.stack([domain.knots(cells)[::step] for domain in self.domains])
        return subdivided(merged(knots), step)


@dataclasses.dataclass
class Levels(Domain):
    count: int
    ordered: bool
    cells = 0

    def knots(self, cells: int) -> Array:
        return jnp.arange(self.count, dtype=float)

    def resolved(self, use: Callable[[int], Any]) -> Any:
        return use(0)


def merged(knots: Array) -> Array:
    """From several rows of knots, one as long that follows them all."""
    ordered = jnp.sort(knots.ravel())
    return ordered[:: len(knots)].at[-1].set(ordered[-1])


def distinct(knots: Array) -> Array:
    """Each run of equal knots, spread evenly up to the next."""
    start, stop = (jnp.searchsorted(knots, knots, side) for side in ("left", "right"))
    gaps = knots[jnp.minimum(stop, len(knots) - 1)] - knots
    return knots + gaps * (jnp.arange(len(knots)) - start) / (stop - start)


def subdivided(edges: Array, parts: int) -> Array:
    inner = edges[:-1, None] + jnp.diff(edges)[:, None] * (jnp.arange(parts) / parts)
    return jnp.append(inner.ravel(), edges[-1])


def coarsened(knots: Array, values: Array, masses: Array, cells: int) -> tuple[Array, Array, Array]:
    """Keep the knots that matter most to the cdf and to the variance. No mass moves far."""
    sizes, squares = lax.stop_gradient((abs(masses), 1 + knots[1:] ** 2))
    needs = [part**0.25 for part in (sizes, sizes * squares)]
    running = jnp.pad(
        jnp.cumsum(sum(need / need.sum() for need in needs) + 0.1 / len(masses)), (1, 0)
    )
    steps = jnp.arange(cells + 1)
    index = jnp.searchsorted(running, running[-1] * steps / cells).at[-1].set(len(masses))
    index = jnp.minimum(lax.cummax(index - steps), len(masses) - cells) + steps  # All distinct.
    owners = jnp.cumsum(jnp.zeros(len(knots), int).at[index[1:]].set(1))[:-1]
    return knots[index], values[index], jax.ops.segment_sum(masses, owners, cells, True)


def domain_of(kernel: ProductKernel, live: Any = None, finest: Any = jnp.inf) -> Domain | None:
    """For a mixture of these kernels, with features down to `finest`. None for a vector."""
    if len(kernel.kernels) > 1:
        return None
    (column,), rows = kernel.kernels, kernel.data[:, 0]
    param, widest = kernel.params.min(), kernel.params.max()
    if column.levels:
        return Levels(column.levels, not isinstance(column, Unordered))
    # Corners and negative lobes take more knots than a normal bump.
    width = jnp.minimum(jnp.exp(param) / (2 if column.compact or column.signed else 1), finest)
    if isinstance(column, Beta):
        return Arc(column, width)
    if isinstance(column, Wrapped | NormalScores):
        return Interval(column.low, column.high, width / 4, isinstance(column, Wrapped))
    rows = rows if live is None else jnp.where(live, rows, rows[jnp.argmax(live)])
    reach = column.bandwidth(widest) * column.reach
    # A cell that spans a gap must hold no mass.
    return Line(
        rows, reach + width if column.compact else 0.8 * reach, width, column.low, column.high
    )
