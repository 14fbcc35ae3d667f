"""A density of one column at a fixed number of knots, and the answers that follow from those."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxcde.distributions.knots import distinct
from jaxcde.engine.arrays import real
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.pytree import Pytree, static
from jaxcde.engine.roots import invert
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.term import safe_log

FLAT = 1e-6  # A peak must stand out from the rounding errors, of a flat top and of the far tails.
OVERSHOOT = 0.25  # The most, in nats, by which the density may rise between two knots.


class Table(Pytree):
    """The density at each knot, and the mass of each cell between two, both times `scale`.

    Within a cell the cdf is Hermite's cubic, kept monotone as by Fritsch and Carlson. All but
    `pdf`, `cdf` and `expect` answer for the positive part, normalised.
    """

    knots: Float[Array, " cells+1"]
    values: Float[Array, " cells+1"]
    masses: Float[Array, " cells"]
    scale: Scalar
    periodic: bool = static()

    smooth = True

    @property
    def mass(self) -> Scalar:
        return self.masses.sum()

    @staticmethod
    def placed(knots: Array) -> Array:
        """Knots of such a table, near these."""
        return distinct(knots)

    def table(self, refinement: int | None = None) -> Self:
        return self

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        """The values and the masses for other knots. Each takes its nearer tail."""
        below, above = Table.cdf(self, knots), Table.cdf(self.mirrored(), -knots)
        masses = jnp.where(below[1:] < 0.5, jnp.diff(below), -jnp.diff(above))
        return Table.pdf(self, knots[:, None]), masses

    def positive(self) -> Self:
        return self.replace(values=jnp.maximum(self.values, 0), masses=jnp.maximum(self.masses, 0))

    def _locate(self, points: Values) -> tuple[Array, Values]:
        """Each point's cell, and the fraction of it that lies below the point."""
        cell = jnp.clip(_search(self.knots, points) - 1, 0, len(self.masses) - 1)
        return cell, _ratio(points - self.knots[cell], self.knots[cell + 1] - self.knots[cell])

    def _point(self, cell: Array, fraction: Any) -> Array:
        return self.knots[cell] + fraction * (self.knots[cell + 1] - self.knots[cell])

    def _cubics(self) -> tuple[Array, Array, Array]:
        """Each cell's mass, and the slopes of the cdf at its ends, per cell."""
        widths, most = jnp.diff(self.knots), 3 * abs(self.masses)
        ends = (jnp.clip(v * widths, -most, most) for v in (self.values[:-1], self.values[1:]))
        return self.masses, next(ends), next(ends)

    def _curve(self, points: Values) -> tuple[Values, Values, Array]:
        """The density by a chord; its logarithm by a cubic, and whether there is one."""
        (cell, u), logs = self._locate(points), safe_log(self.values)
        around = jnp.clip(cell + jnp.arange(-1, 3)[:, None], 0, len(self.masses))
        t, known, inner = self.knots[around], self.values[around] > 0, jnp.clip(u, 0, 1)
        f, steps = jnp.where(known, logs[around], 0), jnp.diff(t, axis=0)
        slopes = _ratio(jnp.diff(f, axis=0), steps)
        curves = _ratio(jnp.diff(slopes, axis=0), steps[1:] + steps[:-1])
        left, right = (known[0] & (steps[0] > 0), known[3] & (steps[2] > 0))
        share = jnp.where(left & right, _ratio(points - t[0], t[3] - t[0]), right)
        curve = (1 - share) * curves[0] * left + share * curves[1]
        # Beyond the last knot a density can only fall.
        line, bump = (f[2] - f[1]) * (u - inner), curve * (points - t[1]) * (points - t[2])
        bump = jnp.minimum(bump, OVERSHOOT * (u == inner)) + jnp.minimum(line, 0)
        chord = (u == inner) * ((1 - inner) * self.values[cell] + inner * self.values[cell + 1])
        return chord, f[1] + inner * (f[2] - f[1]) + bump, known[1] & known[2]

    def pdf(self, points: Responses) -> Values:
        chord, logs, smooth = self._curve(points[:, 0])
        return self.scale * jnp.where(smooth, jnp.exp(logs), chord)

    def log_pdf(self, points: Responses) -> Values:
        chord, logs, smooth = self._curve(points[:, 0])
        return safe_log(self.scale) + jnp.where(smooth, logs, safe_log(chord))

    def cdf(self, points: Values) -> Values:
        cell, fraction = self._locate(points)
        part = area(jnp.clip(fraction, 0, 1), *(c[cell] for c in self._cubics()))
        return self.scale * (_before(self.masses)[cell] + part)

    def mirrored(self) -> Self:
        """The table of −y, whose cdf keeps the digits of this one's upper tail."""
        return self.replace(
            knots=-self.knots[::-1], values=self.values[::-1], masses=self.masses[::-1]
        )

    def quantile(self, levels: Values) -> Values:
        table = self.positive()
        before = _before(table.masses)
        targets = levels * before[-1]
        cell = jnp.clip(_search(before, targets) - 1, 0, len(self.masses) - 1)
        cubic, rest = [c[cell] for c in table._cubics()], targets - before[cell]
        start = _ratio(rest, cubic[0])
        return self._point(cell, invert(lambda u: area(u, *cubic), rest, start, 0.0, 1.0, 1.0))

    def draw(self, uniforms: Responses) -> Responses:
        return self.quantile(uniforms[:, 0])[:, None]

    def quadrature(self, above: Scalar | None = None) -> tuple[Array, Array]:
        """Nodes in order and their masses, by Simpson's rule in each cell or its part `above`."""
        widths = jnp.diff(self.knots)
        start = (
            0 * widths if above is None else jnp.clip(_ratio(above - self.knots[:-1], widths), 0, 1)
        )
        u = start[:, None] + (1 - start[:, None]) * jnp.array([0, 0.5, 1])
        mass, first, last = (c[:, None] for c in self._cubics())
        heights = 6 * mass * u * (1 - u) + first * (1 - u) * (1 - 3 * u) + last * u * (3 * u - 2)
        masses = heights * (1 - start[:, None]) * jnp.array([1, 4, 1]) / 6
        return (self.knots[:-1, None] + u * widths[:, None]).ravel(), masses.ravel()

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        points, masses = self.quadrature()
        return weighted_sum(masses, jax.vmap(psi)(points[:, None])) / masses.sum()

    def roughness(self) -> Scalar:
        """The integral of the squared density."""
        return jnp.trapezoid((self.scale * self.values) ** 2, self.knots)

    def _neighbours(self, nodes: Array, ends: Any) -> tuple[Array, Array]:
        """What comes before and after each knot, with `ends` beyond the first and the last."""
        return jnp.append(ends[0], nodes[:-1]), jnp.append(nodes[1:], ends[1])

    def _heights_around(self) -> tuple[Array, Array]:
        ends = (self.values[-2], self.values[1]) if self.periodic else (0.0, 0.0)
        return self._neighbours(self.values, ends)

    def _peaks(self) -> Array:
        before, after = self._heights_around()
        rising = jnp.abs(self.values - before) > FLAT * self.values
        last = jax.lax.cummax(jnp.where(rising, jnp.arange(len(before)), 0))
        peaks = (self.values > before)[last] & (self.values - after > FLAT * self.values)
        peaks &= self.values > FLAT * self.values.max()
        return peaks.at[-1].set(False) if self.periodic else peaks

    def _summit(self, node: Array) -> Array:
        """The top of the parabola through the logarithms, exact for a normal bump."""
        before, after = (side[node] for side in self._heights_around())
        widths, inner = jnp.diff(self.knots), (before > 0) & (after > 0)
        back, forth = widths[node - 1], widths[node % len(widths)]
        a, b, c = (jnp.log(jnp.where(inner, v, 1)) for v in (before, self.values[node], after))
        rise, fall = (b - a) * forth, (b - c) * back
        step = _ratio(rise * forth - fall * back, 2 * (rise + fall))
        summit = self.knots[node] + jnp.clip(step, -back, forth)
        return summit % self.knots[-1] if self.periodic else summit

    def modes(self, max_count: int) -> tuple[Array, Array]:
        """The highest local maxima, from left to right, and how many there are in all."""
        table = self.positive()
        peaks = table._peaks()
        heights = jnp.pad(jnp.where(peaks, table.values, 0), (0, max_count))
        heights, node = jax.lax.top_k(jax.lax.stop_gradient(heights), max_count)
        found = jnp.where(heights > 0, table._summit(jnp.where(heights > 0, node, 0)), jnp.nan)
        return jnp.sort(found), peaks.sum()

    def _crossing(self, height: Scalar) -> Array:
        """The fraction of each cell at which its chord has this height."""
        left, right = self.values[:-1], self.values[1:]
        return _ratio(
            height - left, jnp.where((left >= height) != (right >= height), right - left, 0)
        )

    def _mass_below(self, height: Scalar) -> Scalar:
        part = area(self._crossing(height), *self._cubics())
        first, last = self.values[:-1] < height, self.values[1:] < height
        return (jnp.where(first, part, 0) + jnp.where(last, self.masses - part, 0)).sum()

    def mass_above(self, point: Scalar) -> Scalar:
        """The level from which on `region` holds a point."""
        table = self.positive()
        height = table._curve(point[None])[0][0]
        return jnp.where(height > 0, 1 - table._mass_below(height) / table.masses.sum(), 1)

    def region(self, level: Scalar, max_count: int) -> tuple[Array, Array]:
        """The intervals of the highest-density region, and how many there are in all."""
        table, cells = self.positive(), len(self.masses)
        top, target = table.values.max(), (1 - level) * table.masses.sum()
        # In logarithms, since the heights of a long tail span many orders of magnitude.
        depth = invert(
            lambda s: table._mass_below(top * jnp.exp(s)),
            target,
            jnp.log1p(-level),
            -69.0,
            0.0,
            1.0,
        )
        height = top * jnp.exp(depth)
        inside = jnp.pad(table.values >= height, 1)
        flips = inside[1:] != inside[:-1]
        index, there = first_few(flips, 2 * max_count)
        cell = jnp.clip(index - 1, 0, cells - 1)
        fraction = jnp.where(
            index == 0, 0, jnp.where(index > cells, 1, table._crossing(height)[cell])
        )
        ends = jnp.where(there, self._point(cell, fraction), jnp.nan)
        return ends.reshape(max_count, 2), flips.sum() // 2


class Steps(Table):
    """The same answers for the levels 0, 1, 2, …, whose `values` and `masses` are probabilities."""

    ordered: bool = static()

    def pdf(self, points: Responses) -> Values:
        return self.scale * self.values[points[:, 0].astype(int)]

    def log_pdf(self, points: Responses) -> Values:
        return safe_log(self.pdf(points))

    def cdf(self, points: Values) -> Values:
        return self.scale * jnp.cumsum(self.values)[points.astype(int)]

    def quantile(self, levels: Values) -> Values:
        running = jnp.cumsum(self.positive().values)
        return self.knots[jnp.minimum(_search(running, levels * running[-1]), len(running) - 1)]

    def quadrature(self, above: Scalar | None = None) -> tuple[Array, Array]:
        return self.knots, self.values if above is None else self.values * (self.knots > above)

    def mirrored(self) -> Self:
        return self.replace(knots=-self.knots)

    def roughness(self) -> Scalar:
        return ((self.scale * self.values) ** 2).sum()

    def _peaks(self) -> Array:
        return super()._peaks() if self.ordered else self.values == self.values.max()

    def _summit(self, node: Array) -> Array:
        return self.knots[node]

    def mass_above(self, point: Scalar) -> Scalar:
        table = self.positive()
        return (table.masses * (table.values > table.values[point.astype(int)])).sum() / table.mass

    def region(self, level: Scalar, max_count: int) -> tuple[Array, Array]:
        """The fewest levels that hold at least `level`, as runs from a first to a last."""
        table = self.positive()
        lows, masses = jax.lax.sort((-table.values, table.masses))
        running = jnp.cumsum(masses)
        inside = self.values >= -lows[_search(running, level * running[-1])]
        joined = inside[1:] & inside[:-1] & self.ordered
        starts, stops = inside & ~jnp.pad(joined, (1, 0)), inside & ~jnp.pad(joined, (0, 1))
        index, there = first_few(jnp.stack([starts, stops], 1).ravel(), 2 * max_count)
        return jnp.where(there, index // 2, jnp.nan).reshape(max_count, 2), starts.sum()


def least_density() -> float:
    """What stands for a density that has underflowed."""
    return 16 * float(jnp.finfo(real()).tiny)


def shares_in_runs(knots: Array, logs: Array, size: int) -> Array:
    """Each cell's share of its run of `size`, by Simpson's rule on parabolas through the `logs`."""
    widths, left, right = (a.reshape(-1, size) for a in (jnp.diff(knots), logs[:-1], logs[1:]))
    top = jax.lax.stop_gradient(jnp.maximum(left, right).max(1, keepdims=True, initial=-1e30))
    left, right = (jnp.maximum(side - top, -60) for side in (left, right))
    curves = _ratio(jnp.diff(_ratio(right - left, widths)), widths[:, 1:] + widths[:, :-1])
    curves = jnp.pad(curves, ((0, 0), (1, 1)), "edge")
    bumps = jnp.clip(-(curves[:, 1:] + curves[:, :-1]) / 8 * widths**2, -OVERSHOOT, OVERSHOOT)
    heights = jnp.exp(left) + 4 * jnp.exp((left + right) / 2 + bumps) + jnp.exp(right)
    masses = (widths + 1e-12) * heights
    return masses / masses.sum(1, keepdims=True)


def first_few(flags: Array, size: int) -> tuple[Array, Array]:
    """The positions of the first `size` − 1 true flags and of the last, and which of them exist."""
    counts, wanted = jnp.cumsum(flags), jnp.arange(1, size + 1)
    index = _search(counts, jnp.where(wanted == size, counts[-1], wanted))
    return jnp.minimum(index, len(flags) - 1), wanted <= counts[-1]


def _search(ordered: Array, points: Array) -> Array:
    """A bisection takes longer to compile than a few points take to compare."""
    return jnp.searchsorted(ordered, points, method="compare_all" if points.size <= 16 else "scan")


def _before(masses: Array) -> Array:
    return jnp.pad(jnp.cumsum(masses), (1, 0))


def area(u: Any, mass: Array, first: Array, last: Array) -> Array:
    """The mass in the first fraction u of a cell."""
    return u * (mass * u * (3 - 2 * u) + (1 - u) * (first * (1 - u) - last * u))


def _ratio(top: Any, bottom: Array) -> Array:
    """0 where the bottom is, as it is in a cell that rounding has closed."""
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))
