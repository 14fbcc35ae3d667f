"""The protocol that queries, selection and inference rely on. They know no estimator."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxcde.data.block import TURN
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import traced
from jaxcde.engine.devices import deal_out
from jaxcde.engine.pytree import Pytree
from jaxcde.engine.term import Term
from jaxcde.engine.tiles import map_items
from jaxcde.laws.base import Law


class Model(Pytree):
    """A sample and smoothing parameters. Its methods work on standardised points.

    `params` is the unconstrained, unit-free pytree that an optimiser moves, and
    `replace(params=...)` returns the moved model. Its layout is private: read `bandwidths`.
    """

    sample: Sample
    params: Any

    learned = False  # Whether it has many parameters besides its bandwidths.

    @property
    def batched(self) -> bool:
        """Whether mini-batches tune it best, for its many parameters or its many rows."""
        return self.learned

    @property
    def bandwidths(self) -> Any:
        """The bandwidths in the data's units, as the constructor takes them."""
        raise NotImplementedError

    @property
    def conditional(self) -> bool:
        """False for a plain density, whose queries take no covariates."""
        return self.sample.x.width > 0

    @property
    def regression(self) -> bool:
        """True for a model of the mean only, which has no `laws`."""
        return False

    @property
    def proper(self) -> bool:
        """Whether the density is sure to be non-negative, with a mass of 1."""
        return True

    def reweighted(self, multipliers: Array) -> Self:
        """A bootstrap draw: the same model with its row weights multiplied."""
        sample = self.sample.reweighted(multipliers)
        if self.conditional and self.proper and not self.regression:
            sample = sample.replace(valid=sample.valid & (multipliers >= 0).all())
        return self.replace(sample=sample)

    def moved_to(self, sample: Sample) -> Self:
        """The model on more or fewer rows, with its bandwidths moved as the rule of thumb moves."""
        raise NotImplementedError

    def laws(self, robust: bool = False) -> Callable[..., Law]:
        """Do the work that all queries share, and return the map from one x to its law.

        With a second argument `row`, that map leaves the row out, and if `robust` its copies too.
        With a third, `tied`, it resolves y no finer than that row was recorded.
        """
        raise NotImplementedError

    def means(self) -> Callable[[Array], Array]:
        """Likewise, the map from one x to the mean response, less the block's centre."""
        laws = self.laws()
        return lambda x: self.mean_of(laws(x))

    def mean_of(self, law: Law) -> Array:
        block = self.sample.y
        plain = law.expect(block.offsets, polynomial=True)
        circular = [column.period is not None for column in block.columns]
        if not any(circular):
            return plain
        angle = jnp.angle(law.expect(lambda z: jnp.exp(2j * jnp.pi / TURN * z)))
        return jnp.where(jnp.array(circular), angle / (2 * jnp.pi) % 1 * TURN * block.scale, plain)

    def nearby(self, x: Array) -> tuple[Array, Array]:
        """The density of the covariates at x, and the share of the rows that lie near it."""
        raise NotImplementedError

    def left_out(self, robust: bool, rows: Array | None = None) -> Array:
        """Each row's log-density without that row; for a regression, its residuals."""
        laws, x, y = self.laws(robust), self.sample.x.values, self.scored(robust)
        rows = jnp.arange(len(x)) if rows is None else rows
        return self.each(lambda row: laws(x[row], row, robust).log_density(y[row]), rows)

    def each(self, function: Callable[[Any], Any], items: Any) -> Any:
        """`function` of each item, in tiles, and shared among the model's devices."""
        return deal_out(lambda part: map_items(function, part), items, self.sample.live)

    def scored(self, robust: bool) -> Array:
        """The responses at which left-out laws are scored."""
        return self.sample.y.values

    def lessons(self, rows: Array) -> tuple[Array, Array]:
        """The robust `left_out`, and the scores that a search on mini-batches should raise."""
        scores = self.left_out(True, rows)
        return scores, scores

    def penalty(self) -> Array:
        """What the default loss adds to keep the parameters from a degenerate fit."""
        raise NotImplementedError

    def limits(self) -> tuple[Any, Any]:
        """The smallest and the largest parameters that a search may try."""
        raise NotImplementedError

    def collapsed(self) -> Array:
        """Whether a bandwidth has shrunk to the smallest that the arithmetic allows."""
        raise NotImplementedError

    def movable(self, fixed: Collection[str]) -> Any:
        """For each leaf of `params`, whether it is free when these bandwidths are held."""
        raise NotImplementedError

    @property
    def plain(self) -> bool:
        """Whether `params` are the widths of a plain kernel estimator, as a band's pilot needs."""
        return False

    def lattice_obstacle(self) -> str | None:
        """Why a lattice cannot stand in for the rows, if it cannot."""
        return "it serves double_kernel, quantile_copula and kernel_density only"

    def on_lattice(self, work: float) -> bool:
        """Whether one does, for a job of so many exact kernels."""
        return False

    def lattice_density(self, x: Array, y: Array, slack: float) -> Term:
        """The density at pairs of points, to a small share of itself or to `slack`."""
        raise NotImplementedError

    def lattice_laws(self, queries: int) -> Callable[[Array], tuple[Law, Array]] | None:
        """If so many queries gain by it, the map from one x to a law and whether that is good."""
        return None

    def stand_in(self) -> Self:
        """A model with the same parameters whose loss is smooth enough to search on."""
        return self

    def restarts(self) -> list[Any]:
        """Other parameters from which a search may reach a better minimum."""
        return []

    def details(self) -> list[str]:
        """The lines of the printed summary, after its first."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return re.sub(r"(?<=.)([A-Z])", r"_\1", type(self).__name__).lower()

    def __repr__(self) -> str:
        sample = self.sample
        if traced(self) or sample is None or sample.live.ndim > 1:
            return f"<{self.name}, traced or batched>"
        given = f" given {brief(sample.x.names('x'))}" if self.conditional else ""
        responses = brief(sample.y.names("y" if self.conditional else "x"))
        head = f"{self.name} of {responses}{given}, on {int(sample.live.sum()):,} rows"
        return "\n  ".join([head, *self.details()])


def brief(items: Sequence[str], most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
