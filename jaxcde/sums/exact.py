"""Sums over the rows that remain when each of some is left out, put to the engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.one_pass import pair_sums
from jaxcde.engine.problem import Pair, Problem, Terms
from jaxcde.engine.shapes import Rows
from jaxcde.engine.term import Term
from jaxcde.engine.wide import WIDE, WidePair
from jaxcde.kernels import Gaussian
from jaxcde.kernels.product import NARROW, ProductKernel


class LeftOut(NamedTuple):
    """Which sums are wanted: one for each of `rows`, or for each row of the sample."""

    sample: Sample
    rows: Rows | None
    robust: bool | None  # Whether a row's copies leave with it. If None, no row leaves.
    engine: str

    def pick(self, tree: Any) -> Any:
        return tree if self.rows is None else jax.tree.map(lambda leaf: leaf[self.rows], tree)

    def problem(
        self,
        kernels: Sequence[ProductKernel],
        pair: Pair,
        queries: Any,
        rows: Any,
        wide: Any = None,
    ) -> Problem:
        """With the `wide` part of `split_wide`, every sum has those columns' kernel too."""
        if wide is not None:
            pair, queries, rows = WidePair(pair), (wide[0], queries), (wide[1], rows)
        sample, mosaic = self.sample, self.engine != "lattice" and all(k.mosaic for k in kernels)
        labels = [] if self.robust is None else sample.labels(self.robust)
        own = None if self.rows is None else self.pick([each.values for each in labels])
        engine = self.engine if mosaic else "xla"
        return Problem(queries, rows, sample.weights, labels, pair, engine, None, own, sample.count)

    def own_weight(self, values: Any = 1.0) -> Array:
        """Σ weights * values over the rows that share each row's one label."""
        (labels,), values = self.sample.labels(bool(self.robust)), values * self.sample.row_weights
        return jax.ops.segment_sum(values, labels.values, len(self.sample))[
            self.pick(labels.values)
        ]

    def remaining(self, values: Any = 1.0) -> Term:
        """Σ weights * values."""
        values = values + jnp.zeros(len(self.sample))
        total = (values * self.sample.row_weights).sum()
        if self.robust is None:
            return Term(0.0, total)
        labels, *others = self.sample.labels(self.robust)
        if others or labels.radius:
            queries = self.pick(jnp.zeros(len(self.sample)))
            ((score, (total,)),) = pair_sums(self.problem([], _alone, queries, values))
            return Term(Term(score, total).log())
        own = self.own_weight(values)
        return Term(jnp.log(jnp.maximum(total - own, epsilon() * own)))

    def log_density(self, kernel: ProductKernel, floors: Array | None, normalised: bool) -> Array:
        """Of a kernel's own density estimate."""
        scored, points = kernel.widened(floors), self.pick(kernel.data)

        def pair(query: Any, row: Any) -> list[Terms]:
            score, factor = kernel.pair(query, row)
            return [Terms(score, [factor])]

        ((score, (total,)),) = pair_sums(
            self.problem([kernel], pair, scored.query(points), kernel.rows())
        )
        others = self.remaining(kernel.mass() if normalised else 1.0)
        return Term(score, total).log() + scored.norm(points).score - others.score


def split_wide(kernel: ProductKernel, points: Array) -> tuple[ProductKernel, Array, Any]:
    """The kernel and the points without their Gaussian columns, if those are many, and these."""
    normal = np.array([isinstance(each, Gaussian) for each in kernel.kernels], bool)
    if normal.sum() < (WIDE if jax.default_backend() == "cpu" else NARROW + 1):
        return kernel, points, None
    wide, (chosen, rest) = Gaussian(), map(np.flatnonzero, (normal, ~normal))
    h = jnp.broadcast_to(wide.bandwidth(kernel.params[chosen]), (len(points), len(chosen)))
    sides = wide.query(points[:, chosen], h), kernel.data[:, chosen]
    return kernel.columns(rest), points[:, rest], sides


def _alone(query: Any, row: Array) -> list[Terms]:
    return [Terms(0.0, [row])]
