"""A training sample: its columns, its weights and which rows belong together."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde.data.block import Block
from jaxcde.data.statistics import MANY_ROWS
from jaxcde.engine.arrays import namespace, to_device, to_host, traced, within
from jaxcde.engine.devices import home
from jaxcde.engine.problem import Labels
from jaxcde.engine.programs import padded_size
from jaxcde.engine.pytree import Pytree
from jaxcde.engine.shapes import PerRow, Row, Rows

STRATA, STRIDE = 233, 144  # Fibonacci's ratio spreads a run of ties evenly.
FEWEST_COMPLETE = 10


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
    count: Any = None  # If it is `padded`, the rows that it had before.
    order: Any = None  # And its `ranking`, which NumPy finds far faster than XLA.
    widths: Any = None  # (n,), if the kernels of a density differ by row.

    def __len__(self) -> int:
        return len(self.live)

    @property
    def row_weights(self) -> PerRow:
        """Not `probabilities`: a long running sum of ones is exact."""
        return namespace(self.live).ones(len(self)) if self.weights is None else self.weights

    @property
    def probabilities(self) -> PerRow:
        """The weights, summing to 1."""
        if self.weights is None:
            return namespace(self.live).full(len(self), 1 / len(self))
        return self.weights / self.weights.sum()

    @property
    def distinct_size(self) -> Any:
        """`size`, with a row and its copies counted once."""
        first = self.live & (self.copies.values == np.arange(len(self)))
        return self.size * first.sum() / self.live.sum()

    def ranking(self) -> Rows:
        """The live rows by y and then the others: an order that the given one does not affect."""
        if self.order is not None:
            return self.order
        return namespace(self).lexsort((self.x.values.sum(1), *self.y.values.T[::-1], ~self.live))

    def spaced(self, count: int) -> Rows:
        """So many rows, evenly through the ranking: distinct and live, if there are enough."""
        xp, steps, last = namespace(self), np.arange(count), self.live.sum() - 1
        places = xp.maximum(
            steps, xp.minimum((steps / (count - 1) * last + 0.25).astype(int), last)
        )
        return self.ranking()[xp.minimum(places, len(self) - 1)]

    def _rows(self, change: Callable[[Any], Any]) -> Self:
        """With `change` applied to all that has an entry for each row."""

        def each(values: Any) -> Any:
            return None if values is None else change(values)

        def block(old: Block) -> Block:
            ties = {key: each(getattr(old.ties, key)) for key in ("resolution", "rank_resolution")}
            rows = {key: each(getattr(old, key)) for key in ("values", "absent")}
            return old.replace(ties=old.ties._replace(**ties), **rows)

        return self.replace(
            x=block(self.x),
            y=block(self.y),
            weights=each(self.weights),
            widths=each(self.widths),
            live=change(self.live),
            groups=self.groups and self.groups.replace(values=change(self.groups.values)),
            copies=Labels(change(self.copies.values)),
        )

    def padded(self, coarse: bool = False) -> Self:
        """What a plain call runs on: no labels, and rows without weight up to a `padded_size`."""
        size, copies = padded_size(len(self), coarse), vars(self).setdefault("_padded", {})
        if size not in copies:
            with jax.core.eval_context():  # Also when a caller's `jit` closes over it.
                copies[size] = self._padded_to(size)
        return copies[size]

    def _padded_to(self, size: int) -> Self:
        host, n = to_host(self), len(self)

        def pad(values: Any) -> np.ndarray:
            return np.concatenate([values, np.zeros((size - n, *values.shape[1:]), values.dtype)])

        out, extra = (
            self.replace(weights=host.row_weights)._rows(pad),
            np.arange(n, size, dtype="int32"),
        )
        out = out.replace(
            x=out.x.unlabelled(),
            y=out.y.unlabelled(),
            copies=Labels(np.append(host.copies.values, extra)),
            count=np.int32(n),
            order=np.append(host.ranking(), extra) if n <= MANY_ROWS else None,
        )
        return to_device(out, home(self))

    def thinned(self, count: int) -> Self:
        """Only the `spaced` rows."""
        host = to_host(self)
        xp, rows = namespace(host), host.spaced(count)
        out = host._rows(lambda values: values[rows])

        def renumbered(labels: Any) -> Labels:
            """By the first row that has each label."""
            order = xp.argsort(labels.values, stable=True)
            first = order[xp.searchsorted(labels.values[order], labels.values)].astype("int32")
            return labels if labels.radius else Labels(first)

        out = out.replace(
            size=out.row_weights.sum() ** 2 / (out.row_weights**2).sum(),
            groups=out.groups and renumbered(out.groups),
            copies=renumbered(out.copies),
            tiles=None,
            count=None,
            order=None,
        )
        return to_device(out, home(self))

    def complete(self) -> Self:
        """Only the rows with no covariate missing, for methods that cannot use the others."""
        host = to_host(self)
        if host.x.absent is None or not (traced(host) or host.x.absent.any()):
            return self
        whole = ~host.x.absent.any(1)
        weights = host.row_weights * whole
        if not traced(weights) and (weights > 0).sum() < FEWEST_COMPLETE:
            raise ValueError(
                f"This uses only the rows with no covariate missing, and needs {FEWEST_COMPLETE}. "
                "Fit a model without the columns that are most often missing."
            )
        size = weights.sum() ** 2 / (weights**2).sum()
        rows = {"weights": weights, "live": host.live & whole, "size": size, "order": None}
        return self.replace(**to_device(rows, home(self)))

    def units(self) -> Rows:
        """For each row, the number of what counts as one: itself, its group or a block of time."""
        xp = namespace(self)
        if self.groups is None:
            return xp.maximum(xp.cumsum(self.live) - 1, 0)
        if not self.groups.radius:
            return self.groups.values
        # Dependence across a block's ends is lost, so a block spans the dependence many times.
        count = self.live.sum()
        block = xp.maximum(4 * self.groups.radius, xp.ceil(count ** (1 / 3)).astype(int))
        return self.groups.values // xp.minimum(block, count // 2)

    def untied(self, heap_width: float) -> Any:
        """y with its ties spread over their resolution, or a loss would learn to peak on them.

        A heap among finer values is spread over that share of its own.
        """
        y, n = self.y, len(self)
        offsets = (jnp.arange(n) % STRATA * STRIDE % STRATA + 0.5) / STRATA - 0.5
        offsets = jnp.zeros(n).at[self.ranking()].set(offsets, unique_indices=True)
        widths = jnp.clip(y.ties.gap, heap_width * y.ties.resolution, y.ties.resolution)
        return within(y.values + offsets[:, None] * widths, *y.bounds)

    def labels(self, robust: bool) -> list[Labels]:
        """What leaves a sum together with a row: its group, and if `robust` its copies."""
        labels = [self.copies] if robust else []
        if self.groups is not None:
            return [*labels, self.groups]
        return labels or [Labels(jnp.arange(len(self)))]

    def without(self, row: Row | None, robust: bool) -> PerRow:
        """The `probabilities` of the rows that remain when `row` is left out."""
        weights = self.probabilities
        if row is None:
            return weights
        for labels in self.labels(robust):
            weights = jnp.where(labels.apart(labels.values[row], labels.values), weights, 0)
        return weights / weights.sum()
