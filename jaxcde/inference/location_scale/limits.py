"""From the errors of a pilot's centre, scale and shape to limits for a curve."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jaxtyping import Float

from jaxcde.distributions import answers
from jaxcde.distributions.density import Density
from jaxcde.distributions.normals import Components
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import Scalar
from jaxcde.engine.tiles import map_items
from jaxcde.estimators.recorded import Recorded
from jaxcde.inference.deviations import ANSCOMBE, reaches
from jaxcde.inference.location_scale.pilot import Local, Pilot
from jaxcde.inference.location_scale.shape import NODES

OVERLAP = 0.7  # The width of a node's normal, in cells.
TAILS, TRACE = (0.1, 1.0, 30.0), 1e-9  # Widths over the grid's, which stand for what no row shows.
TAIL_GAIN = 8  # A row out there would have a kernel so much narrower than those.
FINE_SHAPE = 4  # A density feels changes of shape that are too fine to show in the ranks.
RING = 12  # Directions in which the centre and the scale are moved.
LARGEST_MOVE = 4.0  # Of the log scale.
SKETCH = 16  # Dimensions in which the shape's correlations over x are drawn.

Locals = dict[str, Local]  # For each part of the model.


def parts_of(model: Any) -> dict[str, Any]:
    return model.parts if isinstance(model, Recorded) else {"rest": model}


class Sensitivity(NamedTuple):
    """Of one value of a curve, to one part."""

    slopes: Float[Array, " 2"]  # In the centre and the log scale, times their errors.
    terms: Float[Array, " nodes"]  # Their squares sum to the variance that the shape adds.
    step: Scalar  # How far one more row would move it, towards the side on which it has room.
    bias: Scalar

    @property
    def variance(self) -> Scalar:
        """That the shape adds, with a floor for where there are no rows."""
        return (self.terms**2).sum(-1) + ANSCOMBE * self.step**2


Linear = tuple[Scalar, dict[str, Sensitivity]]


class Curve:
    """The pilot's "pdf", "cdf" or "mean", at one x and one standardised y."""

    def __init__(self, model: Any, pilots: dict[str, Pilot], of: str) -> None:
        self.model, self.parts, self.pilots, self.of = model, parts_of(model), pilots, of

    def at(self, x: Array) -> Locals:
        found = {name: pilot.at(self.parts[name].sample, x) for name, pilot in self.pilots.items()}
        tails = jnp.full(len(TAILS), TRACE)
        return {k: v._replace(masses=jnp.append(v.masses, tails)) for k, v in found.items()}

    def density(self, here: Locals) -> Density:
        def part(name: str, local: Local) -> Density:
            (nodes, cells, *_), scale = self.pilots[name].shape, jnp.exp(local.place[1])
            widths = jnp.append(OVERLAP * cells, jnp.ptp(nodes) * np.array(TAILS))
            means = local.place[0] + scale * jnp.pad(nodes, (0, len(TAILS)))
            return self.parts[name].normals(Components(local.masses, means, (scale * widths) ** 2))

        parts = {name: part(name, local) for name, local in here.items()}
        return self.model.whole(parts) if isinstance(self.model, Recorded) else parts["rest"]

    def __call__(self, here: Locals, t: Scalar) -> Scalar:
        density, response = self.density(here), self.model.sample.y
        if self.of == "mean":
            return answers.centre(density.table(0), response)[0]
        return (density.cdf(t[None]) if self.of == "cdf" else density.pdf(t[None, None]))[0]

    def linear(self, here: Locals, t: Scalar) -> Linear:
        value, slopes = jax.value_and_grad(self)(here, t)

        def part(name: str, local: Local) -> Sensitivity:
            shape, masses = self.pilots[name].shape, local.masses[:NODES]
            raw = slopes[name].masses - dot(slopes[name].masses, local.masses)
            own = shape.smoothed(raw[:NODES])
            changes = abs(jnp.asarray(jnp.gradient(raw[:NODES]))) * shape.spread + 1e-20
            count = local.errors[2] ** 2 * dot(changes, 1 / shape.resolved) / changes.sum()
            count *= FINE_SHAPE if self.of == "pdf" else 1
            if self.of == "mean":
                unit = abs(own).max() + 1e-30
                skew = (
                    unit * dot(masses, (own / unit) ** 3) / (dot(masses, (own / unit) ** 2) + 1e-30)
                )
            else:
                both = jnp.append(own, TAIL_GAIN * raw[NODES:])
                skew = 1 - 2 * value if self.of == "cdf" else both.max() + both.min()
            moves = slopes[name].place * local.errors[:2]
            bias = abs(dot(shape.bias(masses), raw[:NODES]))
            return Sensitivity(moves, jnp.sqrt(masses * count) * own, count * skew, bias)

        return value, {name: part(name, local) for name, local in here.items()}

    def limits(
        self, here: Locals, t: Scalar, linear: Linear, critical: Scalar
    ) -> Float[Array, " 2"]:
        """The centre and the scale range over an ellipse. The shape takes Anscombe's scale."""
        (value, parts), sides = linear, np.array([-1, 1])
        ring = np.exp(2j * np.pi * np.arange(RING) / RING)
        ring = np.append(ring, ring[::3] / 2 if self.of == "pdf" else [])  # A peak may lie within.

        def moved(local: Local, move: Array) -> Local:
            reach, widening = critical * local.errors[:2]
            widening = jnp.minimum(widening, LARGEST_MOVE)
            reach *= jnp.hypot(1, widening)  # The centre's error is in units of an unsure scale.
            return local._replace(place=local.place + move * jnp.stack([reach, widening]))

        def change(moves: Float[Array, "parts 2"]) -> Scalar:
            return self({name: moved(here[name], m) for name, m in zip(here, moves)}, t) - value

        moves = np.einsum("pq,jr->prqj", np.eye(len(here)), np.stack([ring.real, ring.imag]))
        changes = jax.vmap(jax.vmap(change))(moves)
        squares = (jnp.stack([-changes.min(1), changes.max(1)]).clip(0) ** 2).sum(1)
        for part in parts.values():
            reach = reaches(critical, jnp.sqrt(part.variance), sides * part.step)
            squares += (reach + part.bias) ** 2
        return value + sides * jnp.sqrt(squares)


def critical_value(
    key: Array, here: Locals, parts: dict[str, Sensitivity], asked: Array, level: Scalar, draws: int
) -> Scalar:
    """Of the largest standardised deviation over the grid, under normal multipliers."""

    def multipliers(key: Array, size: int) -> Any:
        shapes = (2, draws, size), (size, SKETCH), (draws, NODES, SKETCH)
        return tuple(map(jax.random.normal, jax.random.split(key, 3), shapes))

    keys = jax.random.split(key, len(here))
    noise = {n: multipliers(k, v.directions.shape[-1]) for k, (n, v) in zip(keys, here.items())}

    def largest(item: Any) -> Float[Array, " draws"]:
        here, parts, asked = item
        deviations, variance = 0.0, 1e-30
        for name, part in parts.items():
            (places, sketch, shapes), directions = noise[name], here[name].directions
            sketched = directions[2] @ sketch
            deviations += part.slopes @ jnp.einsum("jdf,jf->jd", places, directions[:2])
            deviations += part.terms @ (shapes @ (sketched / jnp.linalg.norm(sketched))).T
            variance += (part.slopes**2).sum(1) + part.variance
        return jnp.where(asked[:, None], abs(deviations) * lax.rsqrt(variance)[:, None], 0).max(0)

    extremes = map_items(largest, (here, parts, asked), draws * (NODES + asked.shape[1]))
    return jnp.maximum(jnp.quantile(extremes.max(0), level), ndtri((1 + level) / 2))
