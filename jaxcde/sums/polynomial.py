"""Weighted least squares of a polynomial about the query, as weights over the rows."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcde.data.block import TURN
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import wrap
from jaxcde.engine.linear import dot, first_of_inverse, inverse
from jaxcde.engine.one_pass import pair_sums
from jaxcde.engine.problem import Terms
from jaxcde.engine.term import Term, multiply
from jaxcde.kernels.product import ProductKernel
from jaxcde.sums.exact import LeftOut, split_wide
from jaxcde.sums.histogram import LEAST, Smoothing, left_out_sums

REACH = 1e3  # Of a covariate, so that an outlier's powers stay finite.
MAX_DEGREE = 4
MAX_TERMS = 128
ONE_PASS_TERMS = 4  # Beyond, the moments are cheaper as matrix products than as sums.


def terms(sample: Sample, degree: int) -> int:
    return math.comb(sum(not column.levels for column in sample.x.columns) + degree, degree)


def check_degree(degree: Any, sample: Sample) -> int:
    if not isinstance(degree, numbers.Integral) or not 0 <= int(degree) <= MAX_DEGREE:
        raise ValueError(f"degree must be a whole number from 0 to {MAX_DEGREE}, not {degree!r}.")
    smooth = sum(not column.levels for column in sample.x.columns)
    if (count := terms(sample, int(degree))) > MAX_TERMS:
        raise ValueError(
            f"degree={degree} in {smooth} covariates has {count:,} terms, and the limit is "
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
        return terms(self.sample, self.degree)

    def coordinates(self, points: Array) -> list[Array]:
        return [jnp.clip(points[..., k], -REACH, REACH) for k in self.columns]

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
        shared = range(len(upper), len(values), size)
        sums = [Terms(shift, values[k : k + size]) for k in shared] + others
        return self._fits(Terms(shift, values[: len(upper)]), sums)

    def binned(
        self, x: list[Smoothing], targets: list[tuple[list[Smoothing], Array, Array]]
    ) -> list[tuple[Term, Term]]:
        """The same from a histogram. A target has its further axes, its table and its own parts."""
        histogram = self.sample.histogram
        basis = [()] + [
            columns
            for power in range(1, self.degree + 1)
            for columns in itertools.combinations_with_replacement(self.columns, power)
        ]

        @functools.cache
        def axis(k: int, power: int) -> Smoothing:
            return x[k].times_step(power, jnp.clip(x[k].bins.nodes, -REACH, REACH))

        def sums(monomials: Any, y: list[Smoothing], table: Array, own: Array) -> Terms:
            axes = ([axis(k, each.count(k)) for k in range(len(x))] for each in monomials)
            return Terms(0.0, [left_out_sums(each + y, table, own) for each in axes])

        upper = [a + b for a, b in itertools.combinations_with_replacement(basis, 2)]
        table = histogram.table.sum(range(len(x), histogram.table.ndim))
        moments = sums(upper, [], table, histogram.own)
        size = lax.stop_gradient(jnp.maximum(moments.factors[0], LEAST))
        moments, *others = (
            Terms(0.0, [value / size for value in each.factors])
            for each in (moments, *(sums(basis, *target) for target in targets))
        )
        return self._fits(moments, others)

    def _fits(self, moments: Terms, sums: list[Terms]) -> list[tuple[Term, Term]]:
        """`moments` holds the upper triangle, row by row."""
        shift, values = moments
        places = itertools.combinations_with_replacement(range(self.size), 2)
        first = first_of_inverse(dict(zip(places, values)), self.size)
        return [
            (
                Term(score - shift, sum(map(jnp.multiply, first, parts))),
                Term(score - shift, parts[0] / values[0]),
            )
            for score, parts in sums
        ]
