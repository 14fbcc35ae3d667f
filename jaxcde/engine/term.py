"""Signed numbers with an exponent of their own, so that sums of them do not underflow."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

FAR = -1e37  # The score of a pair that does not count.
CAP = 40.0  # Bounds the exponent of a row that has no weight and so did not set the shift.


def add(a: Any, b: Any) -> Any:
    """a + b, emitting no operation for a literal 0."""
    return b if isinstance(a, float) and a == 0 else a if isinstance(b, float) and b == 0 else a + b


def multiply(a: Any, b: Any) -> Any:
    """a * b, emitting no operation for a literal 1."""
    return b if isinstance(a, float) and a == 1 else a if isinstance(b, float) and b == 1 else a * b


def safe_log(value: Any) -> Array:
    """The logarithm, and -inf with a zero gradient where `value` is not positive."""
    empty = value <= 0
    return jnp.where(empty, -jnp.inf, jnp.log(jnp.where(empty, 1, value)))


class Term(NamedTuple):
    """The number exp(score) * factor."""

    score: Any = 0.0
    factor: Any = 1.0

    def times(self, other: "Term") -> "Term":
        return Term(add(self.score, other.score), multiply(self.factor, other.factor))

    def over(self, other: "Term") -> "Term":
        return Term(self.score - other.score, self.factor / other.factor)

    def value(self) -> Array:
        return jnp.exp(jnp.minimum(self.score, 2 * CAP)) * self.factor

    def log(self) -> Array:
        """The logarithm of the positive part."""
        return self.score + safe_log(self.factor)

    def rebased(self) -> tuple[Array, "Term"]:
        """The largest score that counts along the last axis, and the terms relative to it."""
        # The maximum also keeps a compiler from fusing the score's last product into the
        # subtraction, which far from the data would round differently from the peak.
        score, factor = jnp.broadcast_arrays(jnp.maximum(self.score, FAR), self.factor)
        peak = lax.stop_gradient(jnp.where(factor != 0, score, FAR).max(-1))
        return peak, Term(jnp.minimum(score - peak[..., None], CAP), factor)

    def sum(self) -> "Term":
        """The sum along the last axis, with a factor of size 1 or 0."""
        peak, terms = self.rebased()
        total = terms.value().sum(-1)
        size = lax.stop_gradient(jnp.where(total == 0, 1, jnp.abs(total)))
        return Term(peak + jnp.log(size), total / size)

    def normalised(self, mass: Any = 1.0) -> "Term":
        """These terms, scaled so that they sum to 1 when each is multiplied by `mass`."""
        _, terms = self.rebased()
        total = multiply(terms.value(), mass).sum(-1, keepdims=True)
        return Term(terms.score - jnp.log(jnp.abs(total)), terms.factor * jnp.sign(total))
