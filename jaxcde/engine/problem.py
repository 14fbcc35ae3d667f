"""What every back end is asked to sum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxcde.engine.pytree import Pytree, static


class Terms(NamedTuple):
    """The numbers exp(score) * factors[k]. Where the first factor is zero, all are."""

    score: Any
    factors: list[Any]


Pair = Callable[[Any, Any], list[Terms]]


class Labels(Pytree):
    """Rows whose labels differ by `radius` or less are left out of each other's sums."""

    values: Any
    radius: int = static(default=0)

    def apart(self, own: Any, other: Any) -> Any:
        return own != other if self.radius == 0 else abs(own - other) > self.radius


class Shortlist(Pytree):
    """Which sums are wanted, and what tells the tiles of rows that cannot matter to them.

    `ceilings(probes, boxes)` bounds the scores of each sum between queries and whole tiles.
    """

    wanted: list[Array]
    tiles: Array | None  # (tiles, size) positions of rows, if they are at hand.
    probes: Any  # One for each query.
    columns: list[Array]  # (n, d) matrices, whose boxes bound a tile.
    ceilings: Callable[[Any, Any], list[Array]] = static()


class Problem(Pytree):
    """For each i, the sum over j of weights[j] * pair(queries[i], rows[j]).

    `queries` and `rows` are pytrees with one leading axis. `pair` is written elementwise and
    closes over no arrays. Its scores are at most about zero.
    """

    queries: Any
    rows: Any
    weights: Array | None
    labels: list[Labels]
    pair: Pair = static()
    engine: str = static()
    shortlist: Shortlist | None = None
    own: list[Array] | None = None  # The queries' labels, if they are only some of the rows'.
    count: Array | None = None  # Rows from here on are padding, which has no weight.
    batched: bool = static(default=False)  # Whether `vmap` runs many like it.

    def layout(self) -> list[Terms]:
        """The shapes of one pair's terms."""
        one = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), (self.queries, self.rows)
        )
        return jax.eval_shape(self.pair, *one)

    def labelled(self) -> tuple[Any, list[Array]]:
        return self.queries, self.own or [labels.values for labels in self.labels]

    def restricted(self, labelled: tuple[Any, list[Array]]) -> "Problem":
        """The same for a part of the labelled queries."""
        return self.replace(queries=labelled[0], own=labelled[1])
