"""A mixture of normals on a warped scale, whose centres and widths change with x."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc, ndtri

from jaxcde.engine.arrays import within
from jaxcde.engine.tiles import tile_size
from jaxcde.kernels.boundary import Reflected
from jaxcde.laws.base import Law
from jaxcde.laws.domains import Stretched
from jaxcde.laws.warp import Warp

Parts = tuple[Array, Array, Array]  # Shares, means and variances.


class Normals(Law):
    """warp(Y) is a mixture of `kernels`, one for each row, and of a few wide `tails`.

    The last tail must have a share, so that logarithms are finite. With `bounds`, what falls
    beyond them is mirrored back.
    """

    def __init__(self, kernels: Parts, tails: Parts, warp: Warp, bounds: Reflected | None) -> None:
        self.parts, self.warp, self.bounds = (kernels, tails), warp, bounds
        self.chunk = max(tile_size() // len(kernels[0]) // 8, 1)
        self.mass = 1.0 if bounds is None else bounds.fold(self._below, bounds.high)

    def _total(self, function: Callable[..., Array]) -> Any:
        return sum(function(*part).sum() for part in self.parts)

    def _below(self, point: Any) -> Array:
        (t,) = self.warp(jnp.asarray(point)[None])
        return self._total(lambda a, mean, v: a * erfc((mean - t) * lax.rsqrt(2 * v))) / 2

    def _log_free(self, point: Array) -> Array:
        (t,), (slope,) = self.warp(point), self.warp.slope(point)
        near = self._total(
            lambda a, mean, v: a * lax.rsqrt(v) * jnp.exp((t - mean) ** 2 / (-2 * v))
        )
        share, mean, variance = (part[-1] for part in self.parts[1])
        far = jnp.log(share * lax.rsqrt(variance)) - (t - mean) ** 2 / (2 * variance)
        value = jnp.where(near > 1e-15, jnp.log(jnp.maximum(near, 1e-15)), far)
        return value + jnp.log(slope / math.sqrt(2 * math.pi))

    def log_density(self, point: Array) -> Array:
        if self.bounds is None:
            return self._log_free(point)
        inside = self.bounds.inside(point)
        value = functools.reduce(jnp.logaddexp, map(self._log_free, self.bounds.row(inside)))
        return jnp.where(inside[0] == point[0], value - jnp.log(self.mass), -jnp.inf)

    def density(self, point: Array) -> Array:
        return jnp.exp(self.log_density(point))

    def cdf(self, points: Array) -> Array:
        if self.bounds is None:
            return self.over(self._below, points)
        return self.over(functools.partial(self.bounds.fold, self._below), points) / self.mass

    def _bulk(self) -> tuple[Array, Array]:
        """The centre of the first tail, and the spread of the kernels, outliers aside."""
        (shares, means, variances), (_, (centre, *_), (widest, *_)) = self.parts
        squares = jnp.minimum((means - centre) ** 2 + variances, 4 * widest)
        return centre, jnp.sqrt((shares * squares).sum() / shares.sum())

    def _unwarp(self, t: Array) -> Array:
        points = self.warp.inverse(t[:, None])[:, 0]
        return points if self.bounds is None else self.bounds.inside(points)

    def guess(self, levels: Array) -> Array:
        centre, sd = self._bulk()
        return self._unwarp(centre + sd * ndtri(levels))

    def quantile(self, levels: Array) -> Array:
        return self.invert_cdf(levels)

    @property
    def domain(self) -> Stretched:  # type: ignore[override]
        centre, sd = self._bulk()
        shares, means, variances = (jnp.concatenate(both) for both in zip(*self.parts))
        counts, reach = shares > 2e-6, 6 * jnp.sqrt(variances)
        ends = (
            jnp.where(counts, means - reach, centre).min(),
            jnp.where(counts, means + reach, centre).max(),
        )
        points = self.warp.inverse(lax.stop_gradient(jnp.stack([centre, *ends]))[:, None])[:, 0]
        middle, low, high = lax.stop_gradient(points)
        scale = sd / self.warp.slope(middle[None])[0]
        # The narrowest kernel that matters, and the warp's own bends among the kernels.
        widths = jnp.sqrt(variances / (sd * sd + (means - centre) ** 2))
        places, lengths = self.warp.places[0], self.warp.lengths[0]
        bends = lengths / jnp.hypot(scale, places - middle)
        near = abs(self.warp(places[:, None])[:, 0] - centre) < 4 * sd
        width = jnp.minimum(
            jnp.where(shares > 1e-4 * shares.max(), widths, 1).min(),
            jnp.where(near, bends, 1).min(),
        )
        if self.bounds is not None:  # Mirror images may reach further in than the kernels do.
            bottom, top = self.bounds.low, self.bounds.high
            low, high = jnp.minimum(low, 2 * top - high), jnp.maximum(high, 2 * bottom - low)
            middle, low, high = (within(end, bottom, top) for end in (middle, low, high))
        return Stretched(middle, lax.stop_gradient(scale), width, low, high)
