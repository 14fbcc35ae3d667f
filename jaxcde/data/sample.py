"""A training sample: its columns, its weights and which rows belong together."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import Block
from jaxcde.engine.arrays import namespace
from jaxcde.engine.problem import Labels
from jaxcde.engine.pytree import Pytree


class Sample(Pytree):
    x: Block
    y: Block
    weights: Any  # (n,), or None if all are equal.
    live: Any  # The rows of positive weight, before any bootstrap draw.
    size: Any  # Kish's effective size, likewise.
    groups: Labels | None  # Groups or times, numbered 0, 1, … over the live rows.
    copies: Labels
    tiles: Any  # The rows in compact tiles, if a lattice may serve so many.
    valid: Any  # False if traced input held a bad value.

    def __len__(self) -> int:
        return len(self.live)

    @property
    def row_weights(self) -> Array:
        """Not shares: a long running sum of ones is exact."""
        return jnp.ones(len(self)) if self.weights is None else self.weights

    @property
    def shares(self) -> Array:
        """The weights, summing to 1."""
        if self.weights is None:
            return jnp.full(len(self), 1 / len(self))
        return self.weights / self.weights.sum()

    def ranking(self) -> Array:
        """The live rows by y and then the others: an order that the given one does not affect."""
        xp = namespace(self)
        return xp.lexsort((self.x.values.sum(1), *self.y.values.T[::-1], ~self.live))

    def spaced(self, count: int) -> Array:
        """So many distinct rows, evenly through the ranking. Live ones if there are enough."""
        xp, steps = namespace(self), np.arange(min(count, len(self)))
        places = (steps / (count - 1) * (self.live.sum() - 1) + 0.25).astype(int)
        return self.ranking()[xp.maximum(steps, xp.minimum(places, self.live.sum() - 1))]

    def thinned(self, count: int) -> Self:
        """Only the `spaced` rows."""
        rows = self.spaced(count)

        def kept(values: Any) -> Any:
            return None if values is None else values[rows]

        def block(old: Block) -> Block:
            ties = old.ties._replace(
                grain=kept(old.ties.grain), rank_grain=kept(old.ties.rank_grain)
            )
            return old.replace(values=old.values[rows], ties=ties)

        def labels(old: Any) -> Any:
            values = old.values[rows]
            ranks = jnp.unique(values, return_inverse=True, size=len(rows))[1]
            return old.replace(values=values if old.radius else ranks)

        weights = self.row_weights[rows]
        return self.replace(
            x=block(self.x),
            y=block(self.y),
            weights=kept(self.weights),
            live=self.live[rows],
            size=weights.sum() ** 2 / (weights**2).sum(),
            groups=self.groups and labels(self.groups),
            copies=labels(self.copies),
            tiles=None,
        )

    def reweighted(self, multipliers: Array) -> Self:
        weights = multipliers if self.weights is None else self.weights * multipliers
        return self.replace(weights=weights)

    def labels(self, robust: bool) -> list[Labels]:
        """What leaves a sum together with a row: its group, and if `robust` its copies."""
        labels = [self.copies] if robust else []
        if self.groups is not None:
            return [*labels, self.groups]
        return labels or [Labels(jnp.arange(len(self)))]

    def without(self, row: Array | None, robust: bool) -> Array:
        """The shares of the rows that remain when `row` is left out."""
        shares = self.shares
        if row is None:
            return shares
        for labels in self.labels(robust):
            shares = jnp.where(labels.apart(labels.values[row], labels.values), shares, 0)
        return shares / shares.sum()
