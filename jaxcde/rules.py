"""Bandwidths for a kernel density, with no search.

Each rule takes data as the constructors do, and gives one bandwidth for each column in its units.
Outliers are drawn in to Tukey's far fences first, and no answer is finer than half the gap between
distinct values.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.fft import dct

from jaxcde import kernels
from jaxcde.data.intake import bare_sample, surveyed
from jaxcde.data.sample import Sample
from jaxcde.data.side import Side
from jaxcde.engine.arrays import plain, to_device
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.roots import invert

__all__ = ["improved_sheather_jones", "scott", "silverman"]

BINS = 4096
Rule = Callable[[Array, Array, Sample], Array]  # Of a standardised column and its floor.


@usual_modes()
def scott(x: Any, weights: Any = None, kernel: str | kernels.Kernel = "gaussian") -> Array:
    """The standard deviation times n to the −1/(d + 4), for d columns.

    >>> print(f"{scott(range(32)):.2f}")
    4.69
    """
    return _apply(_scott, x, weights, kernel)


@usual_modes()
def silverman(x: Any, weights: Any = None, kernel: str | kernels.Kernel = "gaussian") -> Array:
    """0.9 min(sd, IQR/1.34) n to the −1/(d + 4). For one column it is R's `bw.nrd0`."""
    return _apply(_silverman, x, weights, kernel)


@usual_modes()
def improved_sheather_jones(
    x: Any, weights: Any = None, kernel: str | kernels.Kernel = "gaussian"
) -> Array:
    """The plug-in rule of Botev, Grotowski and Kroese, for each column on its own.

    It assumes no normal shape, so it suits data with several modes. In a sample so small that its
    equation has no root, it gives `silverman`'s answer.
    """
    return _apply(_plug_in, x, weights, kernel)


def _apply(rule: Rule, x: Any, weights: Any, kernel: str | kernels.Kernel) -> Array:
    chosen, normal = kernels.get(kernel), kernels.Gaussian()
    if not isinstance(chosen, kernels.Kernel) or chosen.signed:
        raise ValueError("kernel must be symmetric and of order 2, such as 'gaussian'.")
    side = Side(x, "x", "continuous", varied=True)
    sample = to_device(surveyed(bare_sample(None, side, weights, None, None)))
    sample = sample.padded() if plain(sample) else sample
    return _each_column(rule, sample, (chosen.roughness / chosen.sd**4 / normal.roughness) ** 0.2)


@program(0)
def _each_column(rule: Rule, sample: Sample, ratio: Array) -> Array:
    block, floors = sample.y, sample.y.ties.gap / 2
    found = jax.vmap(rule, (1, 0, None))(jnp.clip(block.values, *block.fences), floors, sample)
    found = jnp.where(sample.valid, ratio * block.scale * jnp.maximum(found, floors), jnp.nan)
    return found[0] if len(found) == 1 else found


def _scott(column: Array, floor: Array, sample: Sample) -> Array:
    return jnp.sqrt(sample.size / (sample.size - 1)) * sample.size ** (-1 / (4 + sample.y.width))


def _silverman(column: Array, floor: Array, sample: Sample) -> Array:
    order = jnp.argsort(jnp.where(sample.live, column, jnp.inf))
    weights, last = sample.probabilities[order], sample.live.sum() - 1
    places = jnp.cumsum(weights) - weights / 2 - weights[0] / 2
    low, high = jnp.interp(jnp.array([0.25, 0.75]) * places[last], places, column[order])
    share = jnp.where(
        high > low, (high - low) / 1.34 / jnp.sqrt(sample.size / (sample.size - 1)), 1
    )
    return 0.9 * jnp.minimum(share, 1) * _scott(column, floor, sample)


def _plug_in(column: Array, floor: Array, sample: Sample) -> Array:
    live = jnp.where(sample.live, column, column[sample.live.argmax()])
    span = 1.5 * jnp.ptp(live)
    bins = ((live - live.min()) / span + 1 / 6) * BINS
    waves = dct(jnp.bincount(bins.astype(int), sample.probabilities, length=BINS))[1:]
    log_frequency = 2 * np.log(np.pi * np.arange(1, BINS))
    log_power, log_n = jnp.log(waves**2 / 2 + 1e-30), jnp.log(sample.size)

    def log_roughness(order: int, log_time: Array) -> Array:
        """Of that derivative of the density, smoothed by a kernel of variance `time`."""
        return jax.nn.logsumexp(
            order * log_frequency + log_power - jnp.exp(log_frequency + log_time)
        )

    def excess(log_time: Array) -> Array:
        value = log_roughness(7, log_time)
        for order in range(6, 1, -1):
            constant = (1 + 0.5 ** (order + 0.5)) * math.prod(range(1, 2 * order, 2))
            constant /= 3 * math.sqrt(math.pi / 2)
            value = log_roughness(order, (math.log(constant) - log_n - value) / (order + 1.5))
        return log_time + 0.4 * (math.log(2 * math.sqrt(math.pi)) + log_n + value)

    # Below the floor lie roots that only describe the rounding.
    trials = jnp.linspace(2 * jnp.log(jnp.maximum(floor / span, 1 / BINS)), math.log(0.1), 48)
    signs = jax.vmap(excess)(trials) > 0
    rising = signs[1:] & ~signs[:-1]
    low, high = trials[rising.argmax()], trials[rising.argmax() + 1]
    found = span * jnp.exp(invert(excess, 0.0, low, low, high, 1.0) / 2)
    return jnp.where(rising.any(), found, _silverman(column, floor, sample))
