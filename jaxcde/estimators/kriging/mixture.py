"""From what kriging says at an x to a density: normals about it, and two kernel estimates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.statistics import landmarks
from jaxcde.distributions.normals import Components
from jaxcde.engine.arrays import namespace
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import Scalar
from jaxcde.estimators.kriging.neighbours import NEIGHBOURS, Kriged

NODES = 24  # Of y, on which the anchors' kernels are gathered.
SIGNALS = 12
SIGNAL_RATE = 0.1  # A signal's effect on a setting, for a parameter of 1.
# The starting logs of the shares: near kernels, wide kernels, and three normals.
SHARES = (-1.0, -0.8, 0.8, 0.8, -2.5)
OFFSETS, LOG_WIDTHS = (-0.2, 0.2, 0), (-0.05, -0.05, 0.8)  # Of the normals.
TAILS, TAIL_WIDTHS = (1e-3, 2e-5), (2.5, 14.5)
TAIL_VARIANCE = 0.05  # The most that one may add to the second moment of y, on a log scale.
NODE_VARIANCE, RARE = 0.3, 0.005  # The same for a wide kernel of no more than that weight.
DAMPING = 3  # Of an anchor's weight, for each factor e between its mean and that here, past one.
SHORTEST_TAIL = 1.5  # In scales, as are the `TAIL_WIDTHS` that add to it.
STEEP_TAIL = 1.3  # A wider one's moments would hang on the least error in a steep scale.
DISTRUST = (4, 4, 0, 0, 0)  # How fast each share falls with the doubt.
WIDE = (0, 1, 0, 0, 0)
SCALE_STEP, SHARE_STEP, OFFSET_STEP, WIDE_STEP = 0.6, 1.5, 0.3, 0.75  # For a setting of 1.
# Where the kernels start: the powers of the distance in a weight and in a width, and the widths.
NEAR_POWER, NEAR_GROWTH, NEAR_WIDTH = 1.5, 0.15, 1.5
WIDE_POWER, WIDE_RATES, WIDE_WIDTH, CROWDING = 4, (1, 1, 0), 0.8, 0.3
FURTHEST_PULL = 8  # In scales, of one neighbour on the near kernels' mean.
LONGEST_LAG = 4  # In scales, by which a near kernel may fail to follow the additive mean.
NARROWEST = 0.05  # Of a near kernel, over the scale.
RESOLUTION = 0.04  # The least width of any kernel, over its distance from the centre.


class Local(NamedTuple):
    """All that one fold knows at an x, on the warped scale of y."""

    kriged: Kriged
    targets: Float[Array, " neighbours"]
    slides: Float[Array, " neighbours"]  # The additive mean here, less that at each.
    anchors: list[Array]  # Their squared distances: in the metric, the mean and the spread.
    weights: Float[Array, " anchors"]
    log_size: Scalar  # The additive model's.
    leverage: Scalar
    doubt: Scalar  # The variance that is owed to unknown values, and to extrapolation.
    noise: Scalar
    curvature: Scalar  # Of the scale of y.


class Nodes(NamedTuple):
    """A grid in y, and each anchor's shares of its two nodes."""

    places: Float[Array, " nodes"]
    widths: Float[Array, " nodes"]
    shares: Float[Array, "anchors nodes"]
    crowding: Float[Array, " nodes"]  # The log density of y, less its mean over the nodes.

    @classmethod
    def of(cls, targets: Array, live: Array, anchors: Array, weights: Array) -> "Nodes":
        levels = (1 - np.cos(np.pi * (np.arange(NODES) + 0.3) / (NODES - 0.4))) / 2
        places = landmarks(targets, live, levels)
        places += 1e-4 * np.arange(NODES) * (1 + abs(places).max() / 100)  # All distinct.
        gaps = jnp.diff(places)
        rises = jnp.clip((anchors[:, None] - places[:-1]) / gaps, 0, 1)
        shares = jnp.pad(rises, ((0, 0), (1, 0)), constant_values=1) - jnp.pad(
            rises, ((0, 0), (0, 1))
        )
        sides = jnp.pad(1 / gaps, 1, "edge")
        # Wide enough to join its neighbours, unless its rows are heaped on it.
        counts = dot(weights, shares) + 2
        squares = 2 * dot(weights, shares * jnp.minimum((anchors[:, None] - places) ** 2, 1))
        widths = jnp.sqrt((squares + 2 * (1.2 / (sides[1:] + sides[:-1])) ** 2) / counts)
        logs = jnp.log(counts / (widths + 0.1))
        return cls(places, widths, shares, logs - logs.mean())


class Settings(NamedTuple):
    """Each is linear in the signals, and starts at 0."""

    scale: Any
    sharpness: Any  # Of the near kernels' weights.
    reach: Any
    slide: Any  # How far they follow the additive mean.
    pull: Any  # How far their mean moves to the centre.
    width: Any
    growth: Any  # Of their widths with the distance.


def no_parameters() -> dict[str, np.ndarray]:
    outputs = len(Settings._fields) + len(SHARES) + 2 * len(OFFSETS)
    sizes: dict[str, Any] = {
        "settings": outputs,
        "signals": (SIGNALS, outputs),
        "blend": 2,
        "wide": 5,
    }
    return {name: np.zeros(size) for name, size in sizes.items()}


class Mixed(NamedTuple):
    components: Components
    centre: Scalar
    scale: Scalar


def _normalised(weights: Array) -> Array:
    return weights / weights.sum()


def _signals(local: Local, nearness: Array, log_scale: Scalar) -> Float[Array, " signals"]:
    """What may tell one x's shape from another's. Each is bounded, and of about unit size."""
    kriged = local.kriged
    centre = kriged.trend + local.noise * kriged.correction
    weights = _normalised(kriged.weights / (nearness + 0.1) ** 2)
    misses = jnp.stack(
        [kriged.residuals - kriged.correction, (local.targets - centre) / local.noise]
    )
    spreads = jnp.log(dot(misses**2, weights) + 1e-4) / 2
    logs = jnp.log(
        jnp.stack([kriged.variance, kriged.roughness, 1 + local.leverage, nearness[0] + 0.01])
    )
    logs = logs * np.array([1 / 2, 1 / 2, 3, 1 / 3]) + np.array([0.3, 0, 0, 0.3])
    logs = jnp.concatenate([logs, local.log_size[None], (spreads - log_scale) * np.array([1, 0.5])])
    leans = jnp.stack([dot(misses[1], weights), kriged.correction]) * jnp.exp(
        -jnp.stack([spreads[1], log_scale])
    )
    steps = jnp.append(leans, 2 * (centre - np.array([-1, 0, 1])))
    return jnp.append(3 * jnp.tanh(logs / 3), jnp.tanh(steps))


def blend(params: dict[str, Any], rows: Any, noise: Any) -> Any:
    """The shares of the whole prediction and of its kriged part. They fall if x says nothing."""
    xp, (whole, part) = namespace(params, rows, noise), params["blend"]
    # A step must stay small beside the noise, and many rows leave less to mend.
    return 1 + whole * xp.minimum(0.5, 4 * rows**-0.5) * xp.minimum(1, 2 * noise), 1 + 0.4 * part


def _near(
    own: Settings, local: Local, nearness: Array, centre: Scalar, scale: Scalar, rule: Scalar
) -> Components:
    """A kernel at each neighbour's y, the narrower the nearer it is."""
    exponents = (
        -NEAR_POWER * jnp.exp(own.sharpness / 2) * jnp.log(nearness + jnp.exp(own.reach - 3))
    )
    weights = local.kriged.weights * jnp.exp(exponents - jax.lax.stop_gradient(exponents.max()))
    weights = _normalised(weights + 1e-30)
    lags = jnp.clip(local.slides, -LONGEST_LAG * scale, LONGEST_LAG * scale)
    places = local.targets + local.slides - jax.nn.sigmoid(-2 * own.slide) * lags
    misses = (places - centre) / scale
    drift = scale * dot(weights, misses * jax.lax.rsqrt(1 + (misses / FURTHEST_PULL) ** 2))
    growth = NEAR_GROWTH * (1 + own.growth) * jnp.log(nearness + 1e-4)
    widths = scale * (NARROWEST + NEAR_WIDTH * rule * jnp.exp(own.width + growth))
    return Components(weights, places - jax.nn.sigmoid(2 * own.pull - 1) * drift, widths**2)


def _wide(params: Array, local: Local, nodes: Nodes, rule: Scalar) -> Components:
    """A double kernel on the anchors, with heavy-tailed weights and narrower where y is dense."""
    *rates, size, power = params
    terms = zip(rates, WIDE_RATES, local.anchors)
    squares = sum(jnp.exp(WIDE_STEP * rate + start) * each for rate, start, each in terms)
    # On a logarithmic scale, a trace of the rows with far higher means would swamp the moments.
    steps = jax.lax.stop_gradient(abs(local.curvature) * jnp.sqrt(local.anchors[1]))
    weights = (
        local.weights * jnp.exp(-DAMPING * jnp.maximum(steps - 1, 0)) / (1 + squares) ** WIDE_POWER
    )
    weights = _normalised(dot(weights, nodes.shares) + 1e-30)
    widths = (
        WIDE_WIDTH
        * rule
        * local.noise
        * jnp.exp(size / 2 - CROWDING * (1 + power) * nodes.crowding)
    )
    return Components(weights, nodes.places, nodes.widths**2 + widths**2)


def _steep(skew: Scalar) -> Scalar:
    """From 0 to 1, as the spread of log y goes from 1 to 1.5."""
    return jnp.clip(2 * (abs(skew) - 1), 0, 1)


def _thinned(wide: Components, centre: Scalar, scale: Scalar, skew: Scalar) -> Components:
    """On a steep logarithmic scale, one rare node would make nearly all of y's second moment."""
    steps = (wide.means - centre) / scale + skew * (wide.variances / scale**2 - 1)
    surplus = 2 * skew * steps + jnp.log(wide.weights / NODE_VARIANCE + 1e-30)
    applies = _steep(skew) * jnp.clip(2 - wide.weights / RARE, 0, 1)
    kept = jnp.exp(-jax.lax.stop_gradient(applies * jnp.maximum(surplus, 0)))
    return wide._replace(weights=_normalised(wide.weights * kept))


def mix(params: dict[str, Array], local: Local, nodes: Nodes, rows: Scalar) -> Mixed:
    """The components, as `Normals` takes them. With few `rows`, the kernels start wider."""
    kriged, rule = local.kriged, jnp.minimum(rows, len(nodes.shares) + 0.0) ** -0.2
    nearness = kriged.squares / (dot(_normalised(kriged.weights), kriged.squares) + 1e-9)
    log_scale = jnp.log(kriged.variance) / 2 + jnp.log(kriged.roughness) / 4 + local.log_size / 2
    signals = _signals(local, nearness, log_scale)
    linear = params["settings"] / 2 + SIGNAL_RATE * dot(signals, params["signals"])
    ends = np.cumsum([len(Settings._fields), len(SHARES), len(OFFSETS)])
    settings, shares, offsets, widths = jnp.split(linear, ends)
    own, (whole, part) = Settings(*settings), blend(params, rows, local.noise)

    centre = whole * (kriged.trend + part * local.noise * kriged.correction)
    known = (local.noise * jnp.exp(log_scale + SCALE_STEP * own.scale)) ** 2 * (1 + local.leverage)
    scale = jnp.sqrt(known + local.doubt)
    near = _near(own, local, nearness, centre, scale, rule)
    skew = jax.lax.stop_gradient(local.curvature * scale)
    wide = _thinned(_wide(params["wide"], local, nodes, rule), centre, scale, skew)
    # Kernels cannot extrapolate, so they give way where there is doubt. Nor may the wide ones
    # swamp the variance where x predicts closely.
    excess = dot(wide.weights, (wide.means - centre) ** 2 + wide.variances) / scale**2
    penalties = np.array(DISTRUST) * jnp.log(scale**2 / known) + np.array(WIDE) * jnp.log1p(excess)
    shares = jax.nn.softmax(np.array(SHARES) + SHARE_STEP * shares - penalties) * (1 - sum(TAILS))

    # On a logarithmic scale the tails are long already, and wider ones would swamp the moments.
    tails = SHORTEST_TAIL + 1 / (1 / np.array(TAIL_WIDTHS) + abs(skew))
    tails /= 1 + (tails / STEEP_TAIL - 1) * _steep(skew)
    surplus = jnp.maximum(2 * skew**2 * (tails**2 - 1) - np.log(TAIL_VARIANCE / np.array(TAILS)), 0)
    offsets = jnp.append(
        np.array(OFFSETS) + OFFSET_STEP * offsets, -surplus * skew / (2 * skew**2 + 1e-6)
    )
    places = centre + scale * offsets
    widths = scale * jnp.append(
        jnp.exp(np.array(LOG_WIDTHS) / (1 + 2 * skew**2) + widths / 2), tails
    )
    weights = [shares[0] * near.weights, shares[1] * wide.weights, shares[2:], jnp.array(TAILS)]
    means = jnp.concatenate([near.means, wide.means, places])
    variances = jnp.concatenate([near.variances, wide.variances, widths**2])
    # So one table of the usual size resolves them all.
    variances += RESOLUTION**2 * ((means - centre) ** 2 + 4 * widths[2] ** 2)
    return Mixed(Components(jnp.concatenate(weights), means, variances), centre, scale)


def average(folds: Components) -> Components:
    """Each fold keeps its near kernels. The other components match, so they merge."""
    near = folds._replace(weights=folds.weights / len(folds.weights))
    return Components(
        *(
            jnp.append(own[:, :NEIGHBOURS], part[:, NEIGHBOURS:].mean(0))
            for own, part in zip(near, folds)
        )
    )
