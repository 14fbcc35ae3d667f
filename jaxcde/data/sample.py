"""A training sample: its columns, its weights and which rows belong together."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde.data.block import Block
from jaxcde.data.statistics import MANY_ROWS, Ties, unsort
from jaxcde.engine.arrays import namespace, to_device, to_host, traced, within
from jaxcde.engine.devices import home
from jaxcde.engine.problem import Labels
from jaxcde.engine.programs import padded_size
from jaxcde.engine.pytree import Pytree, static
from jaxcde.engine.shapes import PerRow, Row, Rows

STRATA, STRIDE = 233, 144  # Fibonacci's ratio spreads a run of ties evenly.
GOLDEN = np.uint32(2654435769)  # 2³²/φ: its multiples spread evenly, however many are taken.
FEWEST_COMPLETE = 10


def kish(weights: Any) -> Any:
    return weights.sum() ** 2 / (weights**2).sum()


class Sample(Pytree):
    x: Block
    y: Block
    weights: Any  # (n,), or None if all are equal.
    live: Any  # The rows of positive weight, before any bootstrap draw.
    size: Any  # Kish's effective size, likewise.
    groups: Labels | None  # Groups or times, numbered 0, 1, … over the live rows.
    copies: Any  # Labels. Like the ties and the tiles, None until it is `surveyed`.
    tiles: Any  # The rows in compact tiles, if a lattice may serve so many.
    valid: Any  # False if traced input held a bad value.
    count: Any = None  # If it is `padded`, the rows that it had before.
    order: Any = None  # And its `ranking`, which NumPy finds far faster than XLA.
    widths: Any = None  # (n,), if the kernels of a density differ by row.
    censored: Any = None  # (n,): 1 if the truth is at least y, −1 if at most, and 0 if it is y.
    sides: tuple[int, ...] = static(default=())  # Which of 1 and −1 may occur there.
    spans: Any = None  # (n, 2), if y is known only to lie between these, standardised.
    curvature: Any = None  # If y was warped, how fast the log of the slope falls with it.
    histogram: Any = None  # If a search is to see the padded rows only through it.
    parts: Any = None  # The same rows as the parts of a model see them.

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

    @property
    def chanced(self) -> Any:
        """The rows that are scored by a probability, though y has units."""
        atoms = self.y.at_atoms(self.y.values).any(1)
        return atoms | (False if self.censored is None else self.censored != 0)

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
            ties = old.ties and Ties(*old.ties[:2], *map(each, old.ties[2:]))
            rows = {key: each(getattr(old, key)) for key in ("values", "absent")}
            return old.replace(ties=ties, **rows)

        return self.replace(
            x=block(self.x),
            y=block(self.y),
            **{key: each(getattr(self, key)) for key in ("weights", "widths", "censored", "spans")},
            live=change(self.live),
            groups=self.groups and self.groups.replace(values=change(self.groups.values)),
            copies=self.copies and Labels(change(self.copies.values)),
        )

    def _parts(self, change: Callable[["Sample"], "Sample"]) -> Any:
        return jax.tree.map(change, self.parts, is_leaf=lambda part: isinstance(part, Sample))

    def padded(self, coarse: bool = False) -> Self:
        """What a plain call runs on: no labels, and rows without weight up to a `padded_size`."""
        if self.histogram is not None:
            return self
        size, copies = padded_size(len(self), coarse), vars(self).setdefault("_padded", {})
        if size not in copies:
            with jax.core.eval_context():  # Also when a caller's `jit` closes over it.
                copies[size] = self._padded_to(size)
        return copies[size]

    def _padded_to(self, size: int) -> Self:
        host, n = to_host(self), len(self)

        def pad(values: Any) -> np.ndarray:
            return np.concatenate([values, np.zeros((size - n, *values.shape[1:]), values.dtype)])

        out = self.replace(weights=host.row_weights)._rows(pad)
        extra = np.arange(n, size, dtype="int32")
        out = out.replace(
            x=out.x.unlabelled(),
            y=out.y.unlabelled(),
            copies=host.copies and Labels(np.append(host.copies.values, extra)),
            count=np.int32(n),
            parts=self._parts(lambda part: part._padded_to(size)),
            order=np.append(host.ranking(), extra) if n <= MANY_ROWS else None,
        )
        return to_device(out, home(self))

    def thinned(self, count: int) -> Self:
        """Only the `spaced` rows."""
        host = to_host(self)
        return to_device(host.taken(host.spaced(count)), home(self))

    def taken(self, rows: Rows) -> Self:
        xp, out = namespace(self), self._rows(lambda values: values[rows])

        def renumbered(labels: Any) -> Labels:
            """By the first row that has each label."""
            order = xp.argsort(labels.values, stable=True)
            first = order[xp.searchsorted(labels.values[order], labels.values)].astype("int32")
            return labels if labels.radius else Labels(first)

        return out.replace(
            size=kish(out.row_weights),
            parts=self._parts(lambda part: part.taken(rows)),
            groups=out.groups and renumbered(out.groups),
            copies=renumbered(out.copies),
            tiles=None,
            count=None,
            order=None,
        )

    def uncensored(self, method: str) -> Self:
        """For a method that reads the rows' y itself."""
        if self.sides:
            raise ValueError(
                f"{method} takes y as it was recorded, and this y is censored. Use bootstrap or "
                "certainty_band, which allow for that."
            )
        return self.replace(parts=None) if self.parts else self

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
        rows = {"weights": weights, "live": host.live & whole, "size": kish(weights), "order": None}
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

    def folds(self, count: int) -> Rows:
        """Each fold spans y evenly, whatever the rows' order. A group or a copy is never split."""
        if self.groups is not None:
            return self.units() % count
        ranking, labels = self.ranking(), self.copies.values
        numbers = (labels[ranking] == ranking).cumsum() - 1
        # Turned at random, so that the folds do not fall in step with a search's batches.
        turns = ((numbers // count).astype("uint32") * GOLDEN >> 16).astype(int)
        return unsort(ranking, (numbers + turns) % count)[labels]

    def strata(self) -> PerRow:
        """A number in (0, 1) for each row. Those of any run in the ranking spread evenly."""
        steps = namespace(self).arange(len(self))
        return unsort(self.ranking(), (steps % STRATA * STRIDE % STRATA + 0.5) / STRATA)

    def scored(self, robust: bool, heap_width: float) -> Any:
        """y for a loss. If `robust`, its ties are spread over their resolution.

        A loss would else learn to peak on them. A heap among finer values is spread over that share
        of its own.
        """
        if not robust:
            return self.y.values
        y, offsets = self.y, self.strata() - 0.5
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
