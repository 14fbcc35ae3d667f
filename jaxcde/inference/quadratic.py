"""Limits from the local quadratic pilot.

Each is a debiased estimate on a scale where its variance is known, plus or minus a critical value
from the bootstrap. Estimated variances alone would fail in nearly empty windows.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.block import Points
from jaxcde.data.sample import Sample
from jaxcde.engine.linear import dot, weighted_sum
from jaxcde.engine.programs import program
from jaxcde.engine.tiles import map_tiles, split, tile_size
from jaxcde.inference.bootstrap import Scheme
from jaxcde.inference.curves import Band, holding
from jaxcde.inference.deviations import ANSCOMBE, Deviations, student
from jaxcde.inference.pilot import Pilot, bumps

QUANTILE_GRID = 400


@program(7, 8, 9, 10)
def band(
    key: Array,
    sample: Sample,
    params: dict[str, Array],
    x: Points,
    estimate: Array,
    across: Any,
    level: Array,
    of: str,
    draws: int,
    scheme: Scheme,
    uniform: bool,
) -> Band:
    z, missing, _ = sample.x.standardise(x)
    asked = ~jnp.isnan(estimate) & ~missing[:, None]
    limits = _Limits(
        Pilot(sample, params), z, Deviations(key, sample, draws, scheme), level, uniform
    )
    if of in ("mean", "slope"):
        lower, upper = limits.mean(asked, of == "slope")
    elif of == "quantile":
        lower, upper = limits.quantile(asked, across)
    else:
        points = sample.y.standardise(across)[0]
        lower, upper = limits.pdf(asked, points) if of == "pdf" else limits.cdf(asked, points)
    return holding(estimate, lower, upper, asked)


class _Limits:
    """Each method returns lower and upper limits of shape (m, k), in the data's units."""

    def __init__(
        self, pilot: Pilot, x: Array, deviations: Deviations, level: Array, uniform: bool
    ) -> None:
        self.sample, self.pilot, self.x = pilot.sample, pilot, x
        self.deviations, self.level, self.uniform = deviations, level, uniform

    def _each_x(self, function: Any, asked: Array, points: int) -> Any:
        """A tile of x shares a matrix of rows by points, so it may be as large as that."""
        n, draws = len(self.sample), len(self.deviations.noise)
        each = max(n * self.pilot.fit.size, (self.deviations.size + draws) * points)
        return map_tiles(
            jax.vmap(function), (self.x, asked), max(tile_size(), 2 * n * points) // each
        )

    def _extremes(self, ratios: Array, asked: Array) -> Array:
        """All that the critical value needs of one x's (draws, k) standardised deviations."""
        ratios = jnp.where(asked, abs(ratios), 0)
        return ratios.max(1) if self.uniform else jnp.quantile(ratios, self.level, 0)

    def _critical(self, extremes: Array) -> Array:
        return jnp.quantile(extremes.max(0), self.level) if self.uniform else extremes

    def _proportions(self, x: Array, terms: Array, unit: Any, asked: Any) -> tuple[Array, ...]:
        """A weighted mean of terms, and the amount of it that one count is worth."""
        (weights, *_), (floor, *_) = self.pilot.rows(x)
        value = weighted_sum(weights, terms)
        deviations, variance = self.deviations(weights, terms, value)
        squares = jnp.maximum((weights * weights).sum(), floor)
        if self.sample.groups is not None:  # Rows that move together count for less.
            alone = weighted_sum(weights * weights, (terms - value) ** 2).sum()
            squares *= jnp.maximum(variance.sum() / (alone + 1e-30), 1)
        count = squares * unit + 1e-18
        ratios = deviations / jnp.sqrt(variance + ANSCOMBE * count**2)
        return (
            value,
            count + 0 * value,
            self._extremes(ratios, asked(value) if callable(asked) else asked),
        )

    def _on_grid(self, terms_at: Any, points: Array, asked: Array) -> tuple[Array, Array, Array]:
        """`_proportions` for every x, in tiles of y, with the critical value."""

        def tile(item: tuple[Array, Array]) -> Any:
            terms, units = jax.vmap(terms_at, out_axes=(1, 0))(item[0])
            return self._each_x(
                lambda i: self._proportions(i[0], terms, units, i[1]), item[1].T, len(units)
            )

        tiles = split((points, asked.T), max(32 * tile_size() // len(self.sample), 1))
        value, count, extremes = (jnp.hstack(part) for part in jax.lax.map(tile, tiles))
        extremes = (
            extremes.reshape(-1, len(self.deviations.noise))
            if self.uniform
            else extremes[:, : len(points)]
        )
        return value[:, : len(points)], count[:, : len(points)], self._critical(extremes)

    def pdf(self, asked: Array, points: Array) -> tuple[Array, Array]:
        """On the square-root scale of a Poisson count."""
        kernels = functools.partial(bumps, self.sample.y, self.pilot.y_params)
        value, count, c = self._on_grid(kernels, points, asked)
        root, block = jnp.sqrt(jnp.maximum(value, 0) / count + ANSCOMBE), self.sample.y
        ends = (count * (jnp.maximum(root + side * c / 2, 0) ** 2 - ANSCOMBE) for side in (-1, 1))
        discrete = block.counts or all(column.levels for column in block.columns)
        most = jnp.where(discrete | block.at_atoms(points).any(1), block.scale.prod(), jnp.inf)
        lower, upper = (jnp.clip(end, 0, most) * jnp.exp(-block.log_scale) for end in ends)
        return lower, upper

    def _below(self, point: Array) -> tuple[Array, Array]:
        # A step has no bias in y. The slack keeps a row at the point itself below it.
        return 1.0 * (
            self.sample.y.values[:, 0] <= point[0] + 1e-6 * (1 + abs(point[0]))
        ), jnp.ones(())

    def cdf(self, asked: Array, points: Array) -> tuple[Array, Array]:
        return _binomial(*self._on_grid(self._below, points, asked))

    def quantile(self, asked: Array, levels: Array) -> tuple[Array, Array]:
        """Where the band of the cdf crosses each level, rounded outwards to a grid of the rows."""
        sample, block = self.sample, self.sample.y
        places = jnp.sin(jnp.linspace(0, jnp.pi / 2, QUANTILE_GRID)) ** 2
        grid = block.values[
            sample.ranking()[jnp.round(places * (sample.live.sum() - 1)).astype(int)]
        ]
        terms = jax.vmap(self._below, out_axes=(1, 0))(grid)[0]

        def one(item: tuple[Array, Array]) -> Any:
            def crossings(value: Array) -> Array:
                nearest = abs(value - jnp.nan_to_num(levels)[:, None]).argmin(1)
                return jnp.zeros(len(grid), bool).at[nearest].max(item[1])

            value, count, extremes = self._proportions(item[0], terms, 1.0, crossings)
            return value, count, extremes if self.uniform else extremes.max(keepdims=True)

        value, count, extremes = self._each_x(one, asked, len(grid))
        least, most = (end[:, None] for end in _binomial(value, count, self._critical(extremes)))
        points, (bottom, top) = block.restore(grid)[:, 0], block.support[:, 0]
        # The quantile lies above a point whose cdf is surely under the level, and likewise below.
        lower = jnp.where(most < levels[:, None], points, bottom).max(2)
        upper = jnp.where(least >= levels[:, None], points, top).min(2)
        return jnp.minimum(lower, upper), jnp.where(levels == 0, bottom, jnp.maximum(lower, upper))

    def mean(self, asked: Array, slope: bool) -> tuple[Array, Array]:
        """With the larger of two variances, and Student's allowance for estimating it."""
        block, pilot = self.sample.y, self.pilot
        y = block.offsets(block.values)
        unit = jnp.sqrt(weighted_sum(self.sample.probabilities, y * y)) + 1e-30
        which = slice(1, None) if slope else slice(1)

        def one(item: tuple[Array, Array]) -> Any:
            rows, floors = (part[which] for part in pilot.rows(item[0]))
            residuals, spread, freedom = pilot.residuals(item[0], y / unit)
            deviations, variance = jax.vmap(self.deviations, (0, None, None), (1, 0))(
                rows, residuals, 0.0
            )
            pooled = jnp.maximum((rows * rows).sum(1), floors)[:, None] * spread
            ratios = (deviations / jnp.sqrt(variance + 1e-30)).reshape(len(deviations), -1)
            value = dot(rows, y)
            error = unit * jnp.sqrt(jnp.maximum(variance, pooled))
            return value.ravel(), error.ravel(), freedom[None], self._extremes(ratios, item[1])

        value, error, freedom, extremes = self._each_x(one, asked, asked.shape[1])
        width = error * student(self._critical(extremes), jnp.maximum(freedom, 2))
        if slope:
            scale = self.sample.x.scale[jnp.array(pilot.fit.columns)]
            return (value - width) / scale, (value + width) / scale
        return block.uncentre(value - width), block.uncentre(value + width)


def _binomial(value: Array, count: Array, c: Array) -> tuple[Array, Array]:
    """Limits for a share of 1/count rows, on the arcsine scale."""
    pad = ANSCOMBE * count
    angle = jnp.arcsin(jnp.sqrt((jnp.clip(value, 0, 1) + pad) / (1 + 2 * pad)))
    angles = (jnp.clip(angle + side * c / 2 * jnp.sqrt(count), 0, jnp.pi / 2) for side in (-1, 1))
    lower, upper = (jnp.clip(jnp.sin(a) ** 2 * (1 + 2 * pad) - pad, 0, 1) for a in angles)
    return lower, upper
