"""What every back end is asked to sum."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
