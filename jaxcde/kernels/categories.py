"""Kernels between categories, coded 0, 1, 2, …, with the conventions of R's np."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcde.engine.arrays import namespace
from jaxcde.engine.term import Term
from jaxcde.kernels.base import ColumnKernel


class Discrete(ColumnKernel):
    """A kernel whose bandwidth λ runs from 0, no smoothing, to `top`, all levels alike."""

    top: float = 1.0
    scaled = False
    closed = False
    mosaic = True
    gridded = True

    def nodes(self, datum: Array, h: Array, size: int) -> tuple[Array, Array]:
        points = jnp.arange(self.levels, dtype=datum.dtype)
        weights = self(points, datum[..., None], h)
        return jnp.broadcast_to(points, weights.shape), weights

    def bandwidth(self, param: Any) -> Any:
        return self.top / (1 + namespace(param).exp(-param))

    def param(self, bandwidth: Any) -> Any:
        xp = namespace(bandwidth)
        share = bandwidth / self.top
        return xp.log(xp.maximum(share, 1e-17)) - xp.log(xp.maximum(1 - share, 1e-17))

    def start(self, share: Any) -> Any:
        return self.param(self.top * share**2 / (1 + share**2))

    def limits(self) -> tuple[float, float]:
        return -16.0, 12.0

    def allows(self, bandwidth: Any) -> Any:
        return (bandwidth >= 0) & (bandwidth <= self.top * (1 + 1e-6))


@dataclasses.dataclass(frozen=True)
class Unordered(Discrete):
    """Aitchison and Aitken: 1 − λ for the same level, and λ shared among the others."""

    levels: int

    @property
    def top(self) -> float:  # type: ignore[override]
        return 1 - 1 / max(self.levels, 2)

    def query(self, point: Array, h: Array) -> Any:
        return point, jnp.log(h / ((1 - h) * max(self.levels - 1, 1)))

    def pair(self, query: Any, row: Any) -> Term:
        return Term((query[0] != row).astype(row.dtype) * query[1])

    def norm(self, point: Array, h: Array) -> Term:
        return Term(jnp.log1p(-h) if self.levels > 1 else 0 * h)


@dataclasses.dataclass(frozen=True)
class Ordered(Discrete):
    """Li and Racine: λ to the number of steps between two levels."""

    levels: int

    def query(self, point: Array, h: Array) -> Any:
        return point, jnp.log(h)

    def pair(self, query: Any, row: Any) -> Term:
        return Term(jnp.abs(query[0] - row) * query[1])

    def norm(self, point: Array, h: Array) -> Term:
        # This sums to 1 over all the integers; `mass` says how much of it the levels hold.
        return Term(jnp.log(jnp.maximum(1 - h, 1e-7) / (1 + h)))

    def mass(self, datum: Array, h: Array) -> Any:
        steps = jnp.arange(self.levels, dtype=datum.dtype)
        one_side = jnp.cumsum(jnp.exp(steps * jnp.log(h)[..., None]), -1)
        both = jnp.array(one_side + one_side[..., ::-1] - 1, ndmin=datum.ndim + 1)
        own = jnp.take_along_axis(both, datum[..., None].astype(int), -1)[..., 0]
        return own * self.norm(datum, h).value()


class Relative(Discrete):
    """An ordered kernel over the levels' `shares`. Its density is 1 until a row is left out."""

    def __init__(self, shares: Array) -> None:
        self.base, self.shares, self.levels = Ordered(len(shares)), shares, len(shares)
        self.query, self.pair, self.mass = self.base.query, self.base.pair, self.base.mass  # type: ignore[method-assign]

    def norm(self, point: Array, h: Array) -> Term:
        return self.base.norm(point, h).times(Term(-jnp.log(self.shares[point.astype(int)])))


class Cells(Discrete):
    """A copula's kernel for an ordered response: its mass in each level's cell of [0, 1]."""

    mosaic = False

    def __init__(self, base: ColumnKernel, shares: Array) -> None:
        self.base, self.shares, self.levels = base, shares, len(shares)

    def _masses(self, h: Array) -> Array:
        """[k, j]: the mass in cell k of the kernel around the middle of cell j."""
        edges = jnp.cumsum(self.shares)
        below = self.base.cdf(edges[:, None], edges - self.shares / 2, h)
        return jnp.maximum(jnp.diff(below, axis=0, prepend=0.0), 0)

    def query(self, point: Array, h: Array) -> Any:
        # A tie has no width of its own here, so every point has the same bandwidth.
        return self._masses(h.ravel()[0])[point.astype(int)]

    def row(self, datum: Array) -> Any:
        return (datum[..., None] == jnp.arange(self.levels)).astype(datum.dtype)

    def pair(self, query: Any, row: Any) -> Term:
        return Term(0.0, (query * row).sum(-1))

    def norm(self, point: Array, h: Array) -> Term:
        return Term()

    def mass(self, datum: Array, h: Array) -> Any:
        return self._masses(h).sum(0)[datum.astype(int)]

    def bandwidth(self, param: Any) -> Any:
        return self.base.bandwidth(param)
