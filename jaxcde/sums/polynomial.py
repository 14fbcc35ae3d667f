"""Weighted least squares of a polynomial about the query, as weights over the rows."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import TURN
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import wrap
from jaxcde.engine.linear import dot, inverse
from jaxcde.engine.one_pass import pair_sums
from jaxcde.engine.problem import Terms
from jaxcde.engine.term import Term, multiply
from jaxcde.kernels.product import ProductKernel
from jaxcde.sums.exact import LeftOut, split_wide

MAX_DEGREE = 4
MAX_TERMS = 128
ONE_PASS_TERMS = 4  # Beyond, the moments are cheaper as matrix products than as sums.


def check_degree(degree: Any, sample: Sample) -> int:
    if not isinstance(degree, numbers.Integral) or not 0 <= int(degree) <= MAX_DEGREE:
        raise ValueError(f"degree must be a whole number from 0 to {MAX_DEGREE}, not {degree!r}.")
    smooth = sum(not column.levels for column in sample.x.columns)
    if (terms := math.comb(smooth + int(degree), smooth)) > MAX_TERMS:
        raise ValueError(
            f"degree={degree} in {smooth} covariates has {terms:,} terms, and the limit is "
            f"{MAX_TERMS}. Pass a lower degree or fewer covariates."
        )
    return int(degree)


@dataclasses.dataclass(frozen=True)
class LocalFit:
    """The monomials up to `degree` in the smooth covariates. Categories enter by the weights."""

    sample: Sample
    kernel: ProductKernel
    degree: int

    @property
    def columns(self) -> list[int]:
        return [k for k, c in enumerate(self.sample.x.columns) if self.degree and not c.levels]

    @property
    def size(self) -> int:
        return math.comb(len(self.columns) + self.degree, self.degree)

    def coordinates(self, points: Array) -> list[Array]:
        """Bounded, so that an outlier's powers stay finite."""
        return [jnp.clip(points[..., k], -1e3, 1e3) for k in self.columns]

    def offsets(self, query: Sequence[Array], row: Sequence[Array]) -> list[Array]:
        steps = [r - q for q, r in zip(query, row)]
        circular = [self.sample.x.columns[k].period for k in self.columns]
        return [wrap(s, TURN) if c else s for s, c in zip(steps, circular)]

    def monomials(self, offsets: Sequence[Array]) -> list[Any]:
        """All but the constant."""
        return [
            functools.reduce(multiply, factors)
            for power in range(1, self.degree + 1)
            for factors in itertools.combinations_with_replacement(offsets, power)
        ]

    def design(self, point: Array, sampling: Array) -> tuple[Term, list[Array]]:
        """The rows' kernel weights, summing to 1, and their offsets from the point."""
        near = self.kernel.near(point)
        weights = self.kernel.weight(near).times(Term(0.0, sampling)).normalised()
        offsets = self.offsets(self.coordinates(point), self.coordinates(self.kernel.data))
        # Rows outside the window keep their trace in the constant only.
        return weights, [jnp.where(near.factor == 0, 0, offset) for offset in offsets]

    def solved(self, point: Array, sampling: Array) -> tuple[Term, Array, Array]:
        """The kernel weights, the (terms, n) basis and the inverse of its weighted moments."""
        weights, offsets = self.design(point, sampling)
        basis, values = [jnp.ones(len(sampling)), *self.monomials(offsets)], weights.value()
        if self.size <= 2:  # A product so thin is slower than its sums.
            moments = jnp.array([[(values * a * b).sum() for a in basis] for b in basis])
        else:
            moments = dot(jnp.stack(basis) * values, jnp.stack(basis).T)
        return weights, jnp.stack(basis), inverse(moments)

    def weights(self, point: Array, sampling: Array) -> Term:
        """The weights whose sum against any targets is the fitted intercept."""
        if not self.columns:
            return self.design(point, sampling)[0]
        weights, basis, inverted = self.solved(point, sampling)
        return weights.times(Term(0.0, sum(map(jnp.multiply, inverted[0], list(basis)))))

    def left_out(
        self,
        targets: Callable[[Any, Any], list[Term]],
        sides: tuple[Any, Any],
        kernels: Sequence[ProductKernel],
        left_out: LeftOut,
    ) -> list[tuple[Term, Term]]:
        """For each target, its fitted intercept and its weighted mean at each left-out row.

        `targets` is a function of one pair, drawn from the queries and the rows in `sides`.
        """
        points, size = left_out.pick(self.kernel.data), self.size
        x, rest, wide = split_wide(self.kernel, points)
        upper = [(a, b) for a in range(size) for b in range(a, size)]

        def pair(query: Any, row: Any) -> list[Terms]:
            near = x.pair(query[0], row[0])
            basis = [1.0, *self.monomials(self.offsets(query[1], row[1]))]
            factors = [x.weight(near).factor] + [multiply(near.factor, b) for b in basis[1:]]
            out = [Terms(near.score, [multiply(factors[b], basis[a]) for a, b in upper])]
            for score, factor in targets(query[2], row[2]):
                scaled = [multiply(f, factor) for f in factors]
                if isinstance(score, float):  # The same exponentials serve.
                    out[0].factors.extend(scaled)
                else:
                    out.append(Terms(near.score + score, scaled))
            return out

        both = (
            (x.query(rest), self.coordinates(points), sides[0]),
            (x.rows(), self.coordinates(self.kernel.data), sides[1]),
        )
        (shift, values), *others = pair_sums(left_out.problem([x, *kernels], pair, *both, wide))
        index = np.zeros((size, size), int)
        for k, (a, b) in enumerate(upper):
            index[a, b] = index[b, a] = k
        moments = jnp.stack(values[: len(upper)], 1)[:, index]
        first = inverse(moments)[:, 0]
        shared = range(len(upper), len(values), size)
        sums = [Terms(shift, values[k : k + size]) for k in shared] + others
        return [
            (
                Term(score - shift, (first * jnp.stack(parts, 1)).sum(1)),
                Term(score - shift, parts[0] / values[0]),
            )
            for score, parts in sums
        ]
