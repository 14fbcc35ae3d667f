"""A pilot for each part of a model, and the band that they give."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jaxtyping import Float

from jaxcde.data.block import FARTHEST, Points
from jaxcde.distributions import answers
from jaxcde.engine.arrays import plain
from jaxcde.engine.programs import program
from jaxcde.engine.shapes import Scalar
from jaxcde.engine.tiles import map_items
from jaxcde.estimators.kriging.model import LocalKriging
from jaxcde.inference.curves import Band, holding
from jaxcde.inference.location_scale.limits import (
    RING,
    Curve,
    Linear,
    Locals,
    critical_value,
    parts_of,
)
from jaxcde.inference.location_scale.pilot import Pilot, fit_pilot
from jaxcde.inference.location_scale.shape import NODES
from jaxcde.model import Model, padded, remembered
from jaxcde.queries.exact import standardised

MOST_ROWS = 2**16  # A pilot holds some 1,000 numbers for each.
BISECTIONS = 30

_fit = program()(fit_pilot)


@remembered
def pilots_of(model: Model) -> tuple[Any, dict[str, Pilot]]:
    """The default estimator on the model's rows, and a pilot for each of its parts."""
    own: Any = model
    if not isinstance(parts_of(model)["rest"], LocalKriging):
        own = LocalKriging.recorded(model.sample.replace(parts=None), {"infer": True})
    if len(own.sample) > MOST_ROWS:
        own = own.replace(sample=own.sample.thinned(MOST_ROWS))
    own = padded(own) if plain(own) else own
    return own, {name: _fit(part) for name, part in parts_of(own).items()}


def _crossing(curve: Curve, limit: Callable[[Scalar], Scalar], level: Scalar) -> Array:
    """Two points, a rounding error apart, between which a limit of the cdf reaches the level."""

    def halve(_: Array, ends: Array) -> Array:
        middle = ends.mean()
        return ends.at[(limit(jnp.sinh(middle)) >= level).astype(int)].set(middle)

    start = np.arcsinh(FARTHEST / 2) * jnp.array([-1.0, 1.0])
    ends = lax.fori_loop(0, BISECTIONS, halve, start)
    return jnp.where(ends == start, jnp.sign(start) * FARTHEST, jnp.sinh(ends))


@program(7, 8, 9)
def band(
    key: Array,
    model: Any,
    pilots: dict[str, Pilot],
    x: Points,
    estimate: Float[Array, "m k"],
    across: Any,
    level: Scalar,
    of: str,
    draws: int,
    uniform: bool,
) -> Band:
    """`across` holds the points of y, or for quantiles the levels."""
    z, bad = standardised(model, model.sample.x, x)
    asked = ~jnp.isnan(estimate) & ~bad[:, None]
    curve, response = Curve(model, pilots, "cdf" if of == "quantile" else of), model.sample.y
    here, k = map_items(curve.at, z, NODES), asked.shape[1]
    points = Points(estimate[..., None], 0 * asked[..., None]) if of == "quantile" else across
    t = jnp.zeros(1) if of == "mean" else response.standardise(points)[0][..., 0]
    t, cost = jnp.broadcast_to(t, asked.shape), RING * NODES * (NODES if of == "mean" else k)
    linear = map_items(lambda item: jax.vmap(curve.linear, (None, 0))(*item), (here, t), cost)
    critical = ndtri((1 + level) / 2)
    if uniform:
        critical = critical_value(key, here, linear[1], asked, level, draws)

    def bounds(own: Locals, t: Scalar, linear: Linear) -> Array:
        found = curve.limits(own, t, linear, critical)
        if of == "mean":
            return response.uncentre(found[:, None])[:, 0]
        found = jnp.where(
            response.outside(t[None]), of != "pdf" and t > response.bounds[0, 0], found
        )
        unseen = answers.unseen(response, t[None, None], jnp.zeros(1))[0]
        if of != "pdf":
            return jnp.where(unseen == np.array([-1, 1]), np.array([0, 1]), found.clip(0, 1))
        chance = response.counts | response.at_atoms(t[None]).any()
        found = jnp.where(unseen == 0, found, np.array([0, np.inf])) * jnp.exp(-response.log_scale)
        return found.clip(0, jnp.where(chance, 1, np.inf))

    def quantile(own: Locals, level: Scalar, side: Array) -> Scalar:
        ends = _crossing(curve, lambda t: bounds(own, t, curve.linear(own, t))[1 - side], level)
        found, (bottom, top) = ends[side], answers.whole_range(response)
        if response.atoms is not None:
            between = (response.atoms[1] >= ends[0]) & (response.atoms[1] <= ends[1])
            found = jnp.where(between.any(), response.atoms[1, between.argmax()], found)
        value = response.restore((jnp.round(found) if response.counts else found)[None])[0]
        value = jnp.where(abs(found) < FARTHEST, value, jnp.sign(found) * np.inf)
        return jnp.where(level == 0, bottom, jnp.where(level == 1, top, value.clip(bottom, top)))

    def one(item: Any) -> Array:
        if of != "quantile":
            return jax.vmap(bounds, (None, 0, 0))(*item)
        both = jax.vmap(quantile, (None, None, 0))
        return jax.vmap(both, (None, 0, None))(item[0], across, jnp.arange(2))

    ends = map_items(one, (here, t, linear), cost)
    return holding(estimate, ends[..., 0], ends[..., 1], asked)
