"""A density known at evenly spaced nodes, and the answers that follow from those alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.engine.roots import invert


def first_few(flags: Array, size: int) -> tuple[Array, Array]:
    """The positions of the first `size` true flags, and which of those exist."""
    counts = jnp.cumsum(flags)
    wanted = jnp.arange(1, size + 1)
    return jnp.minimum(jnp.searchsorted(counts, wanted), len(flags) - 1), wanted <= counts[-1]


def _to_the_last(index: Array, flags: Array) -> Array:
    """So that the last of too few intervals spans the rest."""
    return index.at[-1].set((len(flags) - 1 - flags[::-1].argmax()).astype(index.dtype))


class Table:
    """Between two nodes the density is a parabola, curved as its neighbours suggest.

    `point` maps a position, counted in nodes, to the line, and `position` maps back. `step` is the
    slope of that map at each node.
    """

    def __init__(
        self,
        values: Array,
        step: Array,
        point: Callable[[Array], Array],
        position: Callable[[Array], Array],
        periodic: bool = False,
    ) -> None:
        self.values, self.masses, self.periodic = values, values * step, periodic
        self.point, self.position = point, position
        self.left, self.right = values[:-1], values[1:]
        second = jnp.pad(jnp.diff(self.masses, 2), 1, "edge")
        # The cap keeps a parabola from dipping under zero between two nodes that do not.
        cap = abs(self.masses[:-1]) + abs(self.masses[1:])
        self.bend = jnp.minimum((second[:-1] + second[1:]) / 4, cap)

    def _area(self, t: Any, cell: Any = slice(None)) -> Array:
        """The integral over the first share `t` of a cell."""
        left, rise, bend = self.masses[:-1][cell], jnp.diff(self.masses)[cell], self.bend[cell]
        return t * (left + t * ((rise - bend) / 2 + t * bend / 3))

    def _running(self) -> tuple[Array, Callable[[Array], Array]]:
        before = jnp.pad(jnp.cumsum(self._area(1.0)), (1, 0))

        def area_to(position: Array) -> Array:
            cell = jnp.clip(jnp.floor(position).astype(int), 0, len(self.left) - 1)
            return before[cell] + self._area(position - cell, cell)

        return before, area_to

    def total(self) -> Array:
        return self._area(1.0).sum()

    def integral(self, points: Array) -> Array:
        return self._running()[1](self.position(points))

    def quantile(self, levels: Array) -> Array:
        before, area_to = self._running()
        targets = levels * before[-1]
        cell = jnp.clip(jnp.searchsorted(before, targets) - 1, 0, len(self.left) - 1) * 1.0
        return self.point(invert(area_to, targets, cell + 0.5, cell, cell + 1, 1.0))

    def quadrature(self) -> tuple[Array, Array]:
        """Nodes and their masses, by the trapezoid rule with Gregory's end corrections."""
        rule = np.ones(len(self.values))
        rule[:3] = rule[:-4:-1] = 3 / 8, 7 / 6, 23 / 24
        return self.point(jnp.arange(len(rule)) * 1.0), self.masses * rule

    def _around(self) -> tuple[Array, Array]:
        """Each node's neighbours. Beyond an end there is nothing, or the other end."""
        before, after = (
            (self.values[-2:-1], self.values[1:2]) if self.periodic else [jnp.zeros(1)] * 2
        )
        return jnp.concatenate([before, self.left]), jnp.concatenate([self.right, after])

    def _peaks(self) -> Array:
        before, after = self._around()
        # A peak must stand out from the rounding errors, of a flat top and of the far tails.
        rising = jnp.abs(self.values - before) > 1e-6 * self.values
        last = jax.lax.cummax(jnp.where(rising, jnp.arange(len(before)), 0))
        peaks = (self.values > before)[last] & (self.values - after > 1e-6 * self.values)
        peaks &= self.values > 1e-6 * self.values.max()
        return peaks.at[-1].set(False) if self.periodic else peaks

    def _summit(self, node: Array) -> Array:
        """The top of the parabola through the logarithms, exact for a normal bump."""
        before, after = (side[node] for side in self._around())
        inner = (before > 0) & (after > 0)
        a, b, c = (jnp.log(jnp.where(inner, v, 1)) for v in (before, self.values[node], after))
        curved = a + c < 2 * b
        summit = node + jnp.where(curved, (a - c) / jnp.where(curved, 2 * (a + c - 2 * b), 1), 0)
        return self.point(summit % len(self.left) if self.periodic else summit)

    def modes(self, max_count: int) -> tuple[Array, Array]:
        """The highest local maxima, from left to right, and how many there are in all."""
        peaks = self._peaks()
        heights = jnp.pad(jnp.where(peaks, self.values, 0), (0, max_count))
        heights, node = jax.lax.top_k(jax.lax.stop_gradient(heights), max_count)
        found = jnp.where(heights > 0, self._summit(jnp.where(heights > 0, node, 0)), jnp.nan)
        return jnp.sort(found), peaks.sum()

    def _crossing(self, height: Array) -> Array:
        """The share of each cell at which its chord has this height."""
        rise = self.right - self.left
        crosses = (self.left >= height) != (self.right >= height)
        return jnp.where(crosses, (height - self.left) / jnp.where(crosses, rise, 1), 0)

    def _area_below(self, height: Array) -> Array:
        whole, part = self._area(1.0), self._area(self._crossing(height))
        first, last = self.left < height, self.right < height
        return (jnp.where(first, part, 0) + jnp.where(last, whole - part, 0)).sum()

    def mass_above(self, point: Array) -> Array:
        """The level from which on `region` holds a point."""
        position = self.position(point)
        height = jnp.interp(position, jnp.arange(len(self.values)) * 1.0, self.values)
        held = abs(self.point(position) - point) <= 1e-3 * (1 + abs(point))  # Else it is in a gap.
        return jnp.where(held, 1 - self._area_below(height) / self.total(), 1)

    def region(self, level: Array, max_count: int) -> tuple[Array, Array]:
        """The intervals of the highest-density region, and how many there are in all."""
        top, target = self.values.max(), (1 - level) * self.total()
        height = invert(self._area_below, target, (1 - level) * top, 0.0, top, (1 - level) * top)
        inside = jnp.pad(self.values >= height, 1)
        cuts = jnp.arange(len(self.left)) + self._crossing(height)
        cuts = jnp.concatenate([jnp.zeros(1), cuts, jnp.full(1, len(self.left))])
        flips = inside[1:] != inside[:-1]
        index, there = first_few(flips, 2 * max_count)
        ends = jnp.where(there, self.point(cuts[_to_the_last(index, flips)]), jnp.nan)
        return ends.reshape(max_count, 2), flips.sum() // 2


class Steps(Table):
    """The same answers for the probabilities of levels 0, 1, 2, …"""

    def __init__(self, values: Array, ordered: bool) -> None:
        self.values, self.ordered, self.periodic = values, ordered, False
        self.left, self.right = values[:-1], values[1:]

    def total(self) -> Array:
        return self.values.sum()

    def integral(self, points: Array) -> Array:
        return jnp.cumsum(self.values)[points.astype(int)]

    def quantile(self, levels: Array) -> Array:
        running = jnp.cumsum(self.values)
        return jnp.minimum(jnp.searchsorted(running, levels * running[-1]), len(self.left)) * 1.0

    def quadrature(self) -> tuple[Array, Array]:
        return jnp.arange(len(self.values)) * 1.0, self.values

    def _peaks(self) -> Array:
        return super()._peaks() if self.ordered else self.values == self.values.max()

    def _summit(self, node: Array) -> Array:
        return node * 1.0

    def mass_above(self, point: Array) -> Array:
        return (self.values * (self.values > self.values[point.astype(int)])).sum() / self.total()

    def region(self, level: Array, max_count: int) -> tuple[Array, Array]:
        """The fewest levels that hold at least `level`, as runs from a first to a last."""
        likeliest = jnp.sort(self.values)[::-1]
        running = jnp.cumsum(likeliest)
        inside = self.values >= likeliest[jnp.searchsorted(running, level * running[-1])]
        joined = inside[1:] & inside[:-1] & self.ordered
        starts, stops = inside & ~jnp.pad(joined, (1, 0)), inside & ~jnp.pad(joined, (0, 1))
        (first, there), (last, _) = first_few(starts, max_count), first_few(stops, max_count)
        return jnp.where(
            there[:, None], jnp.stack([first, _to_the_last(last, stops)], 1), jnp.nan
        ), starts.sum()
