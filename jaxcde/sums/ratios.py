"""The sums behind a ratio of product kernels, as a problem for the engine or from a lattice."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.problem import Problem, Shortlist, Terms
from jaxcde.engine.term import Term
from jaxcde.kernels.product import ProductKernel
from jaxcde.sums import grid
from jaxcde.sums.exact import LeftOut, split_wide


class Factor(NamedTuple):
    """A kernel, and the points at which it is summed."""

    kernel: ProductKernel
    points: Array
    floors: Array | None = None  # The smallest parameters at which each point is scored.
    normalised: bool = False  # Whether the sum is divided by the rows' masses.

    @property
    def scored(self) -> ProductKernel:
        return self.kernel.widened(self.floors)


class RatioSums:
    """The denominator if it `divides`, the numerator, then the margins."""

    def __init__(self, left_out: LeftOut, factors: list[Factor], divides: bool) -> None:
        self.left_out = left_out
        self.sample = left_out.sample
        self.factors = factors
        self.divides = divides
        kernels, points, wide = [f.scored for f in factors], [f.points for f in factors], None
        if divides and len(factors) == 2:  # Every sum has x's kernel, and none needs its norm.
            kernels[0], points[0], wide = split_wide(kernels[0], points[0])
        masses = [f.kernel.mass() if f.normalised else 1.0 for f in factors[1:]]
        self.mass = masses[0] if divides and not isinstance(masses[0], float) else None

        def pair(query: Any, row: Any) -> list[Terms]:
            near, *others = (w.pair(q, r) for w, q, r in zip(kernels, query, row[0]))
            near = kernels[0].weight(near)
            below = near if row[1] is None else near.times(Term(0.0, row[1]))
            return [Terms(s, [f]) for s, f in self._grouped(below, near.times(others[0]), others)]

        queries = [kernel.query(at) for kernel, at in zip(kernels, points)]
        rows = [kernel.rows() for kernel in kernels], self.mass
        self.problem = left_out.problem(kernels, pair, queries, rows, wide)
        # What turns the numerator and each margin into a density, the denominator aside.
        norms = [kernel.norm(at) for kernel, at in zip(kernels, points)]
        self.scales = [norms[1] if divides else norms[1].times(norms[0]), *norms[2:]]
        for k in range(divides, len(masses)):
            self.scales[k] = self.scales[k].over(left_out.remaining(masses[k]))

    def _grouped(self, below: Any, above: Any, responses: list[Any]) -> list[Any]:
        return [below] * self.divides + [above, *responses[1:]]

    def on_lattice(
        self, sizes: list[int], slack: float
    ) -> tuple[Problem, list[tuple[Term, Array]]]:
        """Each sum from the lattice and where that is good, with the problem for the others.

        `sizes` has the nodes for x's and y's columns. An error of `slack` in a density is good too.
        """
        sample, problem, weights = self.sample, self.problem, self.sample.row_weights
        sizes = sizes + [grid.nodes_for(f.kernel.kernels, len(sample)) for f in self.factors[2:]]
        supply = iter(sizes)
        x, *others = (_readings(factor, weights, supply) for factor in self.factors)
        below = weights if self.mass is None else weights * self.mass
        groups = self._grouped((x, below), (x + others[0], weights), [(r, weights) for r in others])
        values, errors = map(list, zip(*(grid.lattice_sums(*group) for group in groups)))
        if self.left_out.robust is not None:  # A row's score against itself is 0.
            itself = problem.pair(problem.queries, problem.rows)
            weight = self.left_out.own_weight()
            values = [v - weight * f for v, (_, (f,)) in zip(values, itself)]
        good = [error < grid.TOLERANCE * value for value, error in zip(values, errors)]
        if self.left_out.robust is not None and sample.count is not None:  # Any sum suits padding.
            good = [each | (jnp.arange(len(sample)) >= sample.count) for each in good]
        for k, scale in enumerate(self.scales if slack else (), self.divides):
            unit = jnp.where(good[0], values[0], 0) if self.divides and k == 1 else 1.0
            good[k] |= errors[k] * scale.value() < slack * unit
        # A sum of size 1 keeps the derivative of its logarithm in range.
        units = [lax.stop_gradient(jnp.maximum(value, 1e-30)) for value in values]
        guesses = [Term(jnp.log(s), jnp.maximum(v, 0) / s) for v, s in zip(values, units)]
        return problem.replace(shortlist=self._shortlist(good)), list(zip(guesses, good))

    def _shortlist(self, good: list[Array]) -> Shortlist:
        kernels = [factor.scored for factor in self.factors]

        def ceilings(probes: Any, boxes: Any) -> list[Array]:
            near, *others = (w.ceiling(p, q, b) for w, (p, q), b in zip(kernels, probes, boxes))
            return self._grouped(near, near + others[0], others)

        probes = [(f.points, query) for f, query in zip(self.factors, self.problem.queries)]
        wanted, columns = [~each for each in good], [kernel.data for kernel in kernels]
        return lax.stop_gradient(Shortlist(wanted, self.sample.tiles, probes, columns, ceilings))


def _readings(factor: Factor, weights: Array, sizes: Iterator[int]) -> list[grid.Reading]:
    floors = factor.floors
    return [
        grid.Reading(
            factor.kernel.column(k),
            weights,
            next(sizes),
            factor.points[:, k],
            None if floors is None else floors[:, k],
        )
        for k in range(len(factor.kernel.kernels))
    ]
