"""A mixture of correlated normals, which may be cut off at the sides of a box."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.distributions import normal
from jaxcde.distributions.blend import pick
from jaxcde.distributions.density import Density, even_levels
from jaxcde.distributions.knots import Domain
from jaxcde.distributions.normal import Span
from jaxcde.distributions.table import least_density
from jaxcde.engine.arrays import epsilon, within
from jaxcde.engine.linear import cholesky, dot, lower_inverse
from jaxcde.engine.pytree import Pytree
from jaxcde.engine.roots import implicit
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.tiles import tile_size

CDF_NODES, DENSITY_NODES = 2**14, 2**7  # Of all components together, in an integral over spans.
FEWEST_NODES, MOST_NODES = 2, 512  # Of one component.
RETRIES = 6  # Of a draw that falls outside the box, before it is led inside.
NEGLIGIBLE, REACH = 1e-7, 6  # A table spans so many standard deviations of all heavier components.
SCOUTS = 96  # The points from which a table's knots are placed.
CENTRAL, TAILS = 0.4, 0.45  # The shares of those knots that follow the mass and its normal score.


class Gaussians(Density, Pytree):
    """Inside the `box` the components have the masses exp(`log_masses`), which sum to 1."""

    log_masses: Float[Array, " c"]
    means: Float[Array, "c q"]
    roots: Float[Array, "c q q"]  # The covariances' Cholesky factors.
    box: Float[Array, "2 q"] | None
    log_inside: Float[Array, " c"]  # The share of each normal that lies in the box.

    closed = True
    compact = False

    @classmethod
    def of(cls, log_weights: Array, means: Array, roots: Array, box: Array | None) -> Self:
        """The weights are those before the cut, and need not sum to 1."""
        inside = jnp.zeros_like(log_weights)
        if box is not None:
            inside = normal.cut(means, dot(roots, roots.mT), box, range(means.shape[1]))[2]
        return cls(jax.nn.log_softmax(log_weights + inside), means, roots, box, inside)

    @property
    def chunk(self) -> int:  # type: ignore[override]
        return max(tile_size() // self.means.size, 1)

    def _standardised(self, point: Response, count: int | None = None) -> tuple[Array, Array]:
        """The first few columns of the point in each component's units, and their log-densities."""
        roots = self.roots[:, :count, :count]
        whiteners, steps = jax.vmap(lower_inverse)(roots).T, (point - self.means).T[:count]
        # With the components last, a CPU runs along them.
        steps = (whiteners * steps[:, None]).sum(0)
        return steps.T, (normal.log_pdf(steps) - jnp.log(jnp.diagonal(roots.T)).T).T

    def log_density(self, point: Response) -> Scalar:
        logs = self._standardised(point)[1].sum(1)
        return jax.nn.logsumexp(self.log_masses - self.log_inside + logs)

    def log_mass(self, low: Response, high: Response, points: int, nodes: int) -> Scalar:
        """The log of the mass between the corners, by Genz's method on so many nodes in all.

        A column with equal ends, as the first `points` must have, counts by its density.
        """
        (count, q), spans = self.means.shape, self.means.shape[1] - points
        nodes = int(np.clip(nodes // count, FEWEST_NODES, MOST_NODES)) if spans > 1 else 1
        logs, means = self.log_masses - self.log_inside, self.means
        if points:
            steps, own = self._standardised(low, points)
            logs = logs + own.sum(1)
            means = means + (self.roots[..., :points] * steps[:, None]).sum(2)

        def column(state: Any, each: Any) -> Any:
            (means, logs), (k, levels) = state, each
            sd = self.roots[:, k, k]
            span = Span.of((low[k] - means[k]) / sd, (high[k] - means[k]) / sd)
            point = low[k] == high[k]
            at = (low[k] - means[k]) / sd
            logs += jnp.where(point, normal.log_pdf(at) - jnp.log(sd), span.log_mass())
            step = jnp.where(point, at, span.quantile(levels)) if spans > 1 else 0
            return (means + self.roots[:, :, k].T[:, None] * step, logs), None

        levels = 1 - abs(2 * even_levels(count * nodes, spans) - 1)  # Folded, they converge faster.
        start = jnp.broadcast_to(means.T[:, None], (q, nodes, count)), jnp.tile(logs, (nodes, 1))
        each = np.arange(points, q), levels.reshape(count, nodes, spans).T
        return jax.nn.logsumexp(lax.scan(column, start, each)[0][1]) - math.log(nodes)

    def joint_cdf(self, points: Responses) -> Values:
        far = jnp.full(self.means.shape[1], normal.FAR)
        low, high = (-far, far) if self.box is None else self.box

        def below(point: Response) -> Scalar:
            found = jnp.exp(self.log_mass(low, within(point, low, high), 0, CDF_NODES))
            return jnp.where((point > low).all(), found, 0)

        masses = lax.map(jax.checkpoint(below), jnp.vstack([points, high]))
        return masses[:-1] / masses[-1]

    def marginal(self, columns: Sequence[int]) -> "Gaussians":
        columns, q = list(columns), self.means.shape[1]
        if columns == list(range(q)):
            return self
        means, covariances, logs = self.means, dot(self.roots, self.roots.mT), 0 * self.log_masses
        if self.box is not None:
            others = [k for k in range(q) if k not in columns]
            means, covariances, logs = normal.cut(means, covariances, self.box, others)
        covariances = covariances[:, columns][..., columns]
        covariances *= 1 + 4 * epsilon() * np.eye(len(columns))
        return self.of(
            self.log_masses - self.log_inside + logs,
            means[:, columns],
            jax.vmap(cholesky)(covariances),
            None if self.box is None else self.box[:, columns],
        )

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        if not polynomial:
            return self.by_draws(psi, self.means.shape[1])
        means, covariances = self.means, dot(self.roots, self.roots.mT)
        if self.box is not None:
            means, covariances, _ = normal.cut(means, covariances, self.box, range(means.shape[1]))
        sds = jnp.sqrt(jnp.diagonal(covariances, 0, 1, 2))
        values = jax.vmap(psi)(means - sds) + jax.vmap(psi)(means + sds)
        return dot(jnp.exp(self.log_masses), values) / 2

    def draw(self, uniforms: Responses) -> Responses:
        points = lax.stop_gradient(self)._drawn(lax.stop_gradient(uniforms))
        # So a draw's derivative also follows the masses, which choosing a component would not.
        return jax.vmap(functools.partial(implicit, self._levels))(points)

    def _drawn(self, uniforms: Responses) -> Responses:
        chosen, uniforms = pick(jnp.exp(self.log_masses), uniforms)
        means, roots, box = self.means[chosen], self.roots[chosen], self.box

        def placed(steps: Responses) -> Responses:
            return means + (roots * steps[:, None]).sum(2)

        points = placed(normal.score(uniforms))
        if box is None:
            return points
        seed = lax.bitcast_convert_type(uniforms[0, -1].astype("float32"), "uint32")
        keys = jax.random.split(jax.random.key(seed), RETRIES + 1)

        def retry(points: Responses, fresh: Responses) -> Responses:
            return jnp.where(((points < box[0]) | (points > box[1])).any(1)[:, None], fresh, points)

        def column(points: Responses, each: Any) -> Any:
            k, levels = each
            span = Span.of(*((box[:, k, None] - points[:, k]) / roots[:, k, k]))
            return points + roots[:, :, k] * span.quantile(levels)[:, None], None

        points = lax.fori_loop(
            0, RETRIES, lambda k, p: retry(p, placed(jax.random.normal(keys[k], p.shape))), points
        )
        each = np.arange(means.shape[1]), jax.random.uniform(keys[-1], means.T.shape)
        return within(retry(points, lax.scan(column, means, each)[0]), *box)

    def _levels(self, point: Response) -> Response:
        """Rosenblatt's transform: the cdf of each column, given those before it."""
        (steps, logs), levels = self._standardised(point), None
        if self.box is None:
            levels = normal.cdf(steps)
        else:
            low, high = steps + (self.box - point)[:, None] / jnp.diagonal(self.roots, 0, 1, 2)
            whole = Span.of(low, high).log_mass()
            logs, levels = logs - whole, jnp.exp(Span.of(low, steps).log_mass() - whole)
        before = jnp.pad(jnp.cumsum(logs, 1)[:, :-1], ((0, 0), (1, 0)))
        return (jax.nn.softmax(self.log_masses[:, None] + before, 0) * levels).sum(0)

    # Of one column:

    @property
    def domain(self) -> Domain | None:  # type: ignore[override]
        return Scouted(lax.stop_gradient(self)) if self.means.shape[1] == 1 else None

    def cdf(self, points: Values) -> Values:
        low, high = (-normal.FAR, normal.FAR) if self.box is None else self.box[:, 0]
        means, sds = self.means[:, 0], self.roots[:, 0, 0]
        # A component that lies mostly below the box takes its upper tail, to keep its digits.
        side = lax.stop_gradient(jnp.where(means < low, -1, 1))
        first, last = (normal.cdf(side * (end - means) / sds) for end in (low, high))
        weights = jnp.exp(self.log_masses) * side / jnp.maximum(abs(last - first), 1e-30)
        return self.over(
            lambda t: (weights * (normal.cdf(side * (t - means) / sds) - first)).sum(),
            within(points, low, high),
        )

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        values = jnp.maximum(self.pdf(knots[:, None]), least_density())
        masses, chords = jnp.diff(self.cdf(knots)), jnp.diff(knots) * (values[1:] + values[:-1]) / 2
        lost = 32 * epsilon()  # In the rounding of a cdf.
        return values, jnp.where(masses > lost, masses, jnp.minimum(chords, lost))


class Scouted(Domain):
    """Knots that follow the cdf of a mixture in one column."""

    cells = 0

    def __init__(self, mixture: Gaussians) -> None:
        self.mixture = mixture

    def knots(self, cells: int) -> Array:
        mixture = self.mixture
        means, reach = mixture.means[:, 0], REACH * mixture.roots[:, 0, 0]
        box = (-normal.FAR, normal.FAR) if mixture.box is None else mixture.box[:, 0]
        means, counts = within(means, *box), mixture.log_masses > math.log(NEGLIGIBLE)
        low = (means - reach).min(where=counts, initial=normal.FAR)
        high = (means + reach).max(where=counts, initial=-normal.FAR)
        low, high = within(low, *box), within(high, *box)
        knots = jnp.linspace(low, high, SCOUTS)
        for count in (SCOUTS, cells + 1):
            levels = lax.cummax(mixture.cdf(knots))
            scores = normal.score(levels)
            parts = levels, scores / (scores[-1] - scores[0]), knots / (high - low)
            places = CENTRAL * parts[0] + TAILS * parts[1] + (1 - CENTRAL - TAILS) * parts[2]
            knots = jnp.interp(jnp.linspace(places[0], places[-1], count), places, knots)
        return lax.cummax(within(knots, low, high).at[0].set(low).at[-1].set(high))
