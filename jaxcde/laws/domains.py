"""Where a density of one column lives, and how finely it must be tabulated there."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.arrays import within
from jaxcde.engine.tiles import batch_max
from jaxcde.kernels.beta import Beta, arc
from jaxcde.kernels.boundary import NormalScores, Wrapped
from jaxcde.kernels.categories import Unordered
from jaxcde.kernels.product import Window
from jaxcde.laws.table import Steps, Table

Density = Callable[[Array], Array]
SIZES = (513, 4097, 65537)
NODES_PER_WIDTH = 4


class Domain:
    """An interval [start, stop] of a coordinate in which no feature is narrower than `width`."""

    start: Any
    stop: Any
    width: Any
    periodic = False

    def point(self, s: Array) -> Array:
        raise NotImplementedError

    def position(self, point: Array) -> Array:
        raise NotImplementedError

    def slope(self, s: Array) -> Any:
        return 1.0

    def grid(self, size: int) -> Array:
        return self.start + (self.stop - self.start) * jnp.linspace(0, 1, size)

    def table(self, density: Density, size: int) -> Table:
        s, step = self.grid(size), (self.stop - self.start) / (size - 1)
        return Table(
            density(self.point(s)),
            step * self.slope(s),
            lambda node: self.point(self.start + node * step),
            lambda point: (self.position(point) - self.start) / step,
            self.periodic,
        )

    def tabulate(self, density: Density, use: Callable[[Table], Any]) -> Any:
        """`use` a table of `density`, on the coarsest grid that resolves it. NaN if none does."""
        widths = lax.stop_gradient((self.stop - self.start) / self.width)
        choice = batch_max((widths * NODES_PER_WIDTH > jnp.array(SIZES[:-1])).sum())
        out = lax.switch(choice, [lambda n=n: use(self.table(density, n)) for n in SIZES])
        return jax.tree.map(
            lambda a: jnp.where(widths > SIZES[-1], jnp.nan, a) if a.dtype.kind == "f" else a, out
        )


class Line(Domain):
    """The stretches within `reach` of a row, laid end to end, so that gaps cost no nodes."""

    def __init__(self, rows: Array, reach: Any, width: Any, low: Any, high: Any) -> None:
        self.rows, self.reach = jnp.sort(rows), reach
        self.width, self.low, self.high = width, low, high
        self.places = jnp.pad(jnp.cumsum(jnp.minimum(jnp.diff(self.rows), 2 * self.reach)), (1, 0))
        self.start, self.stop = self.position(jnp.asarray(low)), self.position(jnp.asarray(high))

    @staticmethod
    def _nearest(ordered: Array, values: Array) -> Array:
        return jnp.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)

    def point(self, s: Array) -> Array:
        row = self._nearest(self.places, s)
        return within(self.rows[row] + (s - self.places[row]), self.low, self.high)

    def position(self, point: Array) -> Array:
        point = within(point, self.low, self.high)
        row = self._nearest(self.rows, point)
        return self.places[row] + jnp.clip(point - self.rows[row], -self.reach, self.reach)


@dataclasses.dataclass
class Interval(Domain):
    start: Any
    stop: Any
    width: Any
    periodic: bool = False

    def point(self, s: Array) -> Array:
        return jnp.where(s > self.stop, self.stop, s)

    def position(self, point: Array) -> Array:
        return jnp.clip(point, self.start, self.stop)


class Arc(Domain):
    """A beta kernel's interval, by the angle in which the kernel has one width everywhere."""

    start, stop = 0.0, math.pi / 2

    def __init__(self, kernel: Beta, param: Array) -> None:
        self.kernel, self.span = kernel, kernel.high - kernel.low
        self.width = jnp.exp(param) / 2  # Rows at an end have narrower kernels.

    def point(self, s: Array) -> Array:
        return jnp.minimum(self.kernel.low + self.span * jnp.sin(s) ** 2, self.kernel.high)

    def position(self, point: Array) -> Array:
        return arc(self.kernel.position(point))

    def slope(self, s: Array) -> Any:
        return self.span * jnp.abs(jnp.sin(2 * s))


class Stretched(Domain):
    """[low, high], with nodes that spread out in proportion beyond `scale` from the centre."""

    def __init__(self, centre: Any, scale: Any, width: Any, low: Any, high: Any) -> None:
        self.centre, self.scale, self.width, self.low, self.high = centre, scale, width, low, high
        self.start, self.stop = self.position(low), self.position(high)

    def point(self, s: Array) -> Array:
        return within(self.centre + self.scale * jnp.sinh(s), self.low, self.high)

    def position(self, point: Array) -> Array:
        return jnp.arcsinh((within(point, self.low, self.high) - self.centre) / self.scale)

    def slope(self, s: Array) -> Any:
        return self.scale * jnp.cosh(s)


@dataclasses.dataclass
class Levels(Domain):
    count: int
    ordered: bool

    def table(self, density: Density, size: int) -> Table:
        return Steps(density(jnp.arange(self.count) * 1.0), self.ordered)

    def tabulate(self, density: Density, use: Callable[[Table], Any]) -> Any:
        return use(self.table(density, self.count))


def union(domains: Sequence[Any]) -> Domain | None:
    """A domain for a sum of densities on one column's `domains`."""
    first = domains[0]
    if first is None or isinstance(first, Levels):
        return first

    def least(values: Any) -> Array:
        return jnp.stack(list(values)).min()

    low, high = least(d.point(d.start) for d in domains), -least(-d.point(d.stop) for d in domains)
    if all(isinstance(d, Line) for d in domains):
        reach = -least(-d.reach for d in domains)
        return Line(first.rows, reach, least(d.width for d in domains), first.low, first.high)
    if all(isinstance(d, Stretched) for d in domains):
        spans = (jnp.hypot(first.scale, d.centre - first.centre) for d in domains)
        width = least(d.width * jnp.minimum(d.scale / span, 1) for d, span in zip(domains, spans))
        return Stretched(first.centre, first.scale, width, low, high)
    return Interval(low, high, least(d.width * d.slope(0.0) for d in domains), first.periodic)


def domain_of(window: Window, live: Array, finest: Any = jnp.inf) -> Domain:
    """The domain of a mixture of a one-column window's kernels, with features down to `finest`."""
    (kernel,), (param,), rows = window.kernels, window.params, window.data[:, 0]
    if kernel.levels:
        return Levels(kernel.levels, not isinstance(kernel, Unordered))
    h = kernel.bandwidth(param)
    # Corners and negative lobes take more nodes than a normal bump.
    width = jnp.minimum(jnp.exp(param) / (2 if kernel.compact or kernel.signed else 1), finest)
    if isinstance(kernel, Beta):
        width = (kernel.high - kernel.low) * jnp.clip(h / 2, 1e-4, width)
        return Interval(kernel.low, kernel.high, width)
    if isinstance(kernel, Wrapped | NormalScores):
        return Interval(kernel.low, kernel.high, width / 4, isinstance(kernel, Wrapped))
    rows = jnp.where(live, rows, rows[jnp.argmax(live)])
    reach = h * (1.01 * kernel.reach if kernel.compact else 0.8 * kernel.reach)
    return Line(rows, reach, width, kernel.low, kernel.high)
