"""What the sums ask of a column's kernel, be it symmetric, bounded or discrete."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.engine.arrays import epsilon, namespace
from jaxcde.engine.term import Term


class ColumnKernel:
    """A kernel for one column, written for one pair of points.

    Its value is `norm(point, h) * pair(query(point, h), row(datum))`. Only `pair` runs for every
    pair, so the other three should do all that they can. `pair` reads no array from `self`.
    """

    sd: float = 1.0  # The standard deviation at bandwidth 1.
    reach: float = math.inf  # Beyond this many bandwidths the kernel is negligible.
    unit: Any = 1.0  # The typical spread of the data that it smooths.
    low: Any = -math.inf
    high: Any = math.inf
    levels: int = 0  # The number of categories, if it is discrete.
    scaled: bool = True  # Whether the bandwidth has the column's units.
    compact: bool = False
    signed: bool = False
    closed: bool = True  # Whether `cdf` is as cheap as the kernel.
    mosaic: bool = False  # Whether `pair` is known to lower to Mosaic GPU.
    gridded: bool = False  # Whether a lattice resolves it as it does a normal bump.

    def query(self, point: Array, h: Array) -> Any:
        raise NotImplementedError

    def row(self, datum: Array) -> Any:
        return datum

    def pair(self, query: Any, row: Any) -> Term:
        raise NotImplementedError

    def norm(self, point: Array, h: Array) -> Term:
        raise NotImplementedError

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        """The integral of the kernel around `datum`, up to `point`."""
        raise NotImplementedError

    def mass(self, datum: Array, h: Array) -> Any:
        """The whole of that integral."""
        return 1.0

    def __call__(self, point: Any, datum: Any, h: Any) -> Array:
        return self.pair(self.query(point, h), self.row(datum)).times(self.norm(point, h)).value()

    def nodes(self, datum: Array, h: Array, size: int) -> tuple[Array, Array]:
        """Points and weights, on a new last axis, that integrate against the kernel."""
        size = max(size, 12)
        reach = h * (self.reach if size > 24 else min(self.reach, 4.5 * self.sd))
        points, weights = legendre(
            jnp.maximum(datum - reach, self.low), jnp.minimum(datum + reach, self.high), size
        )
        return points, weights * self(points, datum[..., None], h)

    def place(self, point: Array, frame: Array) -> Array:
        """A coordinate in which the kernel has a width of 1 at the bandwidth `frame`."""
        return point if self.levels else point / frame

    def resolved(self, h: Array) -> Any:
        """Whether nothing in it is finer than its bump, at this bandwidth."""
        return True

    def even(self, points: np.ndarray) -> np.ndarray:
        """On the host, a coordinate in which the kernel's width is exp(param) everywhere."""
        return points

    def row_place(self, datum: Array, frame: Array) -> Array:
        return self.place(datum, frame)

    def locate(self, place: Array, frame: Array) -> Array:
        """The inverse of `place`."""
        return place if self.levels else place * frame

    def between(self, first: Array, second: Array, frame: Array, h: Array) -> Term:
        """`pair` for the places of a point and a datum, continued smoothly beyond any bounds."""
        query = self.query(self.locate(first, frame), h)
        return self.pair(query, self.row(self.locate(second, frame)))

    def bandwidth(self, param: Any) -> Any:
        """The bandwidth for an unconstrained parameter, the log of the standard deviation."""
        return namespace(param).exp(param) / self.sd

    def param(self, bandwidth: Any) -> Any:
        return namespace(bandwidth).log(bandwidth * self.sd)

    def start(self, share: Any) -> Any:
        """The parameter of a kernel whose width is `share` of the data's spread."""
        return namespace(share, self.unit).log(share * self.unit)

    def limits(self) -> tuple[float, float]:
        """The parameters between which the arithmetic is sound."""
        return math.log(max(32 * epsilon(), 1e-9)), math.log(1e3)

    def allows(self, bandwidth: Any) -> Any:
        return (bandwidth > 0) & (bandwidth < math.inf)


def legendre(low: Any, high: Any, size: int) -> tuple[Any, Any]:
    """Gauss-Legendre points and weights on [low, high], along a new last axis."""
    points, weights = np.polynomial.legendre.leggauss(size)
    xp = namespace(low, high)
    low, half = xp.asarray(low)[..., None], xp.asarray(high - low)[..., None] / 2
    return low + half * (points + 1), half * weights
