"""One kernel for each column, multiplied together."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.engine.arrays import namespace
from jaxcde.engine.term import Term, multiply
from jaxcde.kernels.base import ColumnKernel

NARROW = 16  # Up to here each column has its own code; beyond, columns are array axes.
TRACE = 1e-18  # The weight of a row outside a compact kernel.


def by_column(
    kernels: Sequence[ColumnKernel], function: Callable[[ColumnKernel, Any], Any], values: Any
) -> Any:
    """`function(kernel, value)` for each column, with equal kernels taken together."""
    if not kernels:
        return values
    groups = _groups(kernels)
    parts = [function(kernel, values[..., columns]) for kernel, columns in groups]
    order = np.argsort(np.concatenate([columns for _, columns in groups]))
    return namespace(parts).concatenate(parts, -1)[..., order]


def _groups(kernels: Sequence[ColumnKernel]) -> list[tuple[ColumnKernel, np.ndarray]]:
    columns: dict[ColumnKernel, list[int]] = {}
    for k, kernel in enumerate(kernels):
        columns.setdefault(kernel, []).append(k)
    return [(kernel, np.array(index)) for kernel, index in columns.items()]


@dataclasses.dataclass(frozen=True)
class ProductKernel:
    """A product kernel at given bandwidths, around each row of `data`."""

    kernels: Sequence[ColumnKernel]
    params: Float[Array, " d"]
    data: Float[Array, "n d"]

    @property
    def parts(self) -> list[tuple[ColumnKernel, Any]]:
        if len(self.kernels) > NARROW:
            return list(_groups(self.kernels))
        return [(kernel, k) for k, kernel in enumerate(self.kernels)]

    @property
    def compact(self) -> bool:
        return any(kernel.compact for kernel in self.kernels)

    @property
    def mosaic(self) -> bool:
        return all(kernel.mosaic for kernel in self.kernels)

    def column(self, k: int) -> "ProductKernel":
        return type(self)([self.kernels[k]], self.params[..., k : k + 1], self.data[:, k : k + 1])

    def columns(self, chosen: Sequence[int] | np.ndarray) -> "ProductKernel":
        index = np.array(chosen, int)
        return type(self)(
            [self.kernels[k] for k in index], self.params[..., index], self.data[:, index]
        )

    def widened(self, floors: Array | None) -> "ProductKernel":
        """The same with parameters of at least `floors`, which may hold a row for each point."""
        if floors is None:
            return self
        return dataclasses.replace(self, params=jnp.maximum(self.params, floors))

    def _each(self, points: Array) -> list[tuple[ColumnKernel, Array, Array]]:
        return [
            (kernel, points[..., k], kernel.bandwidth(self.params[..., k]))
            for kernel, k in self.parts
        ]

    def query(self, points: Array) -> list[Any]:
        """What `pair` needs of each point, in arrays that all lead with the points' axes."""
        return [
            kernel.query(point, jnp.broadcast_to(h, point.shape))
            for kernel, point, h in self._each(points)
        ]

    def rows(self) -> list[Any]:
        return [kernel.row(self.data[:, k]) for kernel, k in self.parts]

    def pair(self, query: list[Any], row: list[Any]) -> Term:
        return self._product([k.pair(q, r) for (k, _), q, r in zip(self.parts, query, row)])

    def ceiling(self, points: Array, query: list[Any], box: Array) -> Any:
        """The highest score of `pair` for any row between a box's two corners."""
        total = jnp.zeros(())
        for (kernel, k), asked in zip(self.parts, query):
            low, high = (kernel.pair(asked, kernel.row(corner[..., k])).score for corner in box)
            inside = (box[0, ..., k] <= points[..., k]) & (points[..., k] <= box[1, ..., k])
            total += jnp.where(inside, 0, jnp.maximum(low, high))
        return total

    def norm(self, points: Array) -> Term:
        return self._product(
            [
                jax.tree.map(lambda a, p=point: a + jnp.zeros_like(p), kernel.norm(point, h))
                for kernel, point, h in self._each(points)
            ]
        )

    def _product(self, terms: list[Term]) -> Term:
        if len(self.kernels) > NARROW:
            terms = [_along_columns(term) for term in terms]
        return functools.reduce(Term.times, terms, Term())

    def weight(self, term: Term) -> Term:
        """A pair's term as a row's weight: a trace for all makes an empty window the marginal."""
        return Term(term.score, term.factor + TRACE) if self.compact else term

    def near(self, point: Array) -> Term:
        """The kernel between one point and every row, up to the point's `norm`."""
        return self.pair(self.query(point), self.rows())

    def terms(self, point: Array) -> Term:
        return self.near(point).times(self.norm(point))

    def weights(
        self, point: Float[Array, " d"], sampling: Float[Array, " n"]
    ) -> Float[Array, " n"]:
        """The kernel between one point and every row, times `sampling`, scaled to sum to 1."""
        return self.weight(self.near(point)).times(Term(0.0, sampling)).normalised().value()

    def mass(self) -> Any:
        """The integral of each row's kernel."""
        masses = [kernel.mass(data, h) for kernel, data, h in self._each(self.data)]
        masses = [mass.prod(1) if jnp.ndim(mass) == 2 else mass for mass in masses]
        return functools.reduce(multiply, masses, 1.0)


class UnevenKernel(ProductKernel):
    """Its `params` have a row for each row, so the norm is a part of each pair's term."""

    def near(self, point: Array) -> Term:
        points = jnp.broadcast_to(point, self.data.shape)
        return super().near(points).times(super().norm(points))

    def norm(self, points: Array) -> Term:
        return Term()


def _along_columns(term: Term) -> Term:
    """The product over the last axis, with the factors' size moved into the score."""
    score = 0.0 if isinstance(term.score, float) else term.score.sum(-1)
    if isinstance(term.factor, float):
        return Term(score)
    size = jnp.log(jnp.where(term.factor == 0, 1, jnp.abs(term.factor)))
    return Term(score + size.sum(-1), jnp.sign(jax.lax.stop_gradient(term.factor)).prod(-1))
