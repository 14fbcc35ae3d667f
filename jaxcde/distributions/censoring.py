"""What censored rows do to the weights of the others, and to a density past the follow-up."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.block import FARTHEST
from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import Domain
from jaxcde.distributions.table import Table
from jaxcde.engine.arrays import epsilon, within
from jaxcde.engine.shapes import PerRow, Response, Responses, Scalar, Values

TURNBULL_STEPS = 30


def _product_limit(weights: PerRow, passing: Array) -> tuple[PerRow, Scalar]:
    """The `passing` rows hand their weight on to those after them. What is left over follows."""
    at_risk = lax.cumsum(weights, reverse=True)
    there = at_risk > 0
    at_risk, later = jnp.where(there, at_risk, 1), jnp.append(at_risk[1:], 0)
    surviving = jnp.cumprod(jnp.where(passing | ~there, 1, later / at_risk))
    before = jnp.append(1, surviving[:-1])
    return jnp.where(passing, 0, before * weights / at_risk), surviving[-1]


def redistributed(
    weights: PerRow, censored: Array, sides: tuple[int, ...]
) -> tuple[PerRow, Float[Array, " 2"]]:
    """For rows in order, whose weights sum to 1: the seen rows' shares, and those below and above.

    That is Kaplan and Meier's estimate, and with kernel weights Beran's. With both `sides`
    censored it is Turnbull's.
    """
    left, right, below, shares = censored < 0, censored > 0, jnp.zeros(()), weights
    if -1 in sides:
        shares, below = _product_limit(weights[::-1], left[::-1])
        shares = shares[::-1]
    if 1 not in sides:
        return shares, jnp.stack([below, 0])

    def rightwards(completed: PerRow, below: Scalar) -> tuple[PerRow, Array]:
        shares, above = _product_limit(completed, right)
        return shares * (1 - below), jnp.stack([below, above * (1 - below)])

    def step(_: Array, state: tuple[PerRow, Array]) -> tuple[PerRow, Array]:
        shares, (below, _) = state
        under = below + jnp.cumsum(shares)
        claims = lax.cumsum(left * weights / jnp.where(under > 0, under, 1), reverse=True)
        return rightwards(~left * weights + shares * claims, below * claims[0])

    first = rightwards(shares, below)
    return lax.fori_loop(0, TURNBULL_STEPS, step, first) if -1 in sides else first


class Followed(Density):
    """A `whole` density between the `ends` of the follow-up. The rest of its mass is `beyond`."""

    def __init__(self, whole: Density, ends: Float[Array, " 2"]) -> None:
        self.whole, self.ends = whole, jnp.clip(ends, -FARTHEST, FARTHEST)
        self.below, high = whole.cdf(self.ends)
        self.known = jnp.maximum(high - self.below, epsilon())
        self.beyond = jnp.maximum(jnp.stack([self.below, 1 - high]), 0)

    @property
    def domain(self) -> Domain | None:  # type: ignore[override]
        return self.whole.domain

    def log_density(self, point: Response) -> Scalar:
        return self.log_pdf(point[None])[0]

    def log_pdf(self, points: Responses) -> Values:
        slack = 8 * epsilon() * (1 + abs(self.ends))
        inside = (points[:, 0] >= (self.ends - slack)[0]) & (points[:, 0] <= (self.ends + slack)[1])
        return jnp.where(inside, self.whole.log_pdf(points) - jnp.log(self.known), -jnp.inf)

    def cdf(self, points: Values) -> Values:
        return (self.whole.cdf(within(points, *self.ends)) - self.below) / self.known

    def table(self, refinement: int | None = None) -> Table:
        whole = self.whole.table(refinement)
        # The knots within the ends, spread over all the cells again.
        steps = jnp.arange(len(whole.knots), dtype=float)
        first, last = jnp.interp(self.ends, whole.knots, steps)
        first, last = jnp.minimum(first, steps[-2]), jnp.maximum(last, 1)
        places = jnp.linspace(first, last, len(steps))
        knots = within(lax.stop_gradient(jnp.interp(places, steps, whole.knots)), *self.ends)
        values, masses = whole.on_knots(knots)
        masses = masses + 1e-30  # Even if all lies beyond.
        return whole.replace(
            knots=knots, values=values / masses.sum(), masses=masses / masses.sum()
        )
