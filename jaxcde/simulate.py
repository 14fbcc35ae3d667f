"""Models with known densities, for Monte Carlo studies under `jit` and `vmap`.

>>> truth = frank()
>>> x, y = jax.vmap(lambda key: truth.sample(key, 100))(jax.random.split(jax.random.key(0), 8))
>>> y.shape
(8, 100)
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm

from jaxcde.engine.arrays import epsilon
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.pytree import Pytree, static
from jaxcde.kernels.base import legendre

__all__ = ["Truth", "bimodal", "frank", "heavy_tailed", "heteroscedastic", "skewed"]


class Truth(Pytree):
    """The distribution of (X, Y), with X standard normal. Its methods broadcast their arguments."""

    @usual_modes()
    def sample(self, key: Array, n: int) -> tuple[Array, Array]:
        """n independent pairs, as x and y."""
        first, second = jax.random.split(key)
        x = jax.random.normal(first, (n,))
        return x, self.respond(second, x)

    def respond(self, key: Array, x: Array) -> Array:
        """One y for each x."""
        raise NotImplementedError

    def pdf(self, x: Any, y: Any) -> Array:
        """f(y|x)."""
        raise NotImplementedError

    def cdf(self, x: Any, y: Any) -> Array:
        raise NotImplementedError

    def mean(self, x: Any) -> Array:
        raise NotImplementedError

    @usual_modes()
    def x_pdf(self, x: Any) -> Array:
        return norm.pdf(x)

    @usual_modes()
    def y_pdf(self, y: Any) -> Array:
        x, weights = _normal_rule()
        return (weights * self.pdf(x, jnp.asarray(y)[..., None])).sum(-1)


def _normal_rule() -> tuple[np.ndarray, np.ndarray]:
    edges = np.linspace(-8, 8, 33)
    points, weights = (part.ravel() for part in legendre(edges[:-1], edges[1:], 12))
    return points, weights * np.exp(-(points**2) / 2) / math.sqrt(2 * math.pi)


class Frank(Truth):
    rate: Any  # log θ, which is minus the usual parameter.

    def _grown(self, t: Any) -> Array:
        return jnp.expm1(self.rate * ndtr(jnp.asarray(t, float)))

    @usual_modes()
    def respond(self, key: Array, x: Array) -> Array:
        level = jax.random.uniform(key, x.shape)
        share = level / (1 + (1 - level) * self._grown(x))
        v = jnp.log1p(share * jnp.expm1(self.rate)) / self.rate
        return ndtri(jnp.clip(v, epsilon(), 1 - epsilon()))

    @usual_modes()
    def pdf(self, x: Any, y: Any) -> Array:
        a, b, whole = self._grown(x), self._grown(y), jnp.expm1(self.rate)
        return norm.pdf(y) * self.rate * whole * (1 + a) * (1 + b) / (whole + a * b) ** 2

    @usual_modes()
    def cdf(self, x: Any, y: Any) -> Array:
        a, b = self._grown(x), self._grown(y)
        return (1 + a) * b / (jnp.expm1(self.rate) + a * b)

    @usual_modes()
    def mean(self, x: Any) -> Array:
        y, weights = _normal_rule()
        return (weights * y * self.pdf(jnp.asarray(x)[..., None], y) / norm.pdf(y)).sum(-1)

    @usual_modes()
    def y_pdf(self, y: Any) -> Array:
        return norm.pdf(y)


class Wave(Truth):
    """Y = sin 2X + (0.3 + 0.2|X|) * noise, where the noise is a mixture of normals of mean 0."""

    parts: tuple[tuple[float, float, float], ...] = static()  # Each one's share, mean and sd.

    @usual_modes()
    def mean(self, x: Any) -> Array:
        return jnp.sin(2 * jnp.asarray(x))

    @usual_modes()
    def scale(self, x: Any) -> Array:
        return 0.3 + 0.2 * jnp.abs(jnp.asarray(x))

    @usual_modes()
    def respond(self, key: Array, x: Array) -> Array:
        first, second = jax.random.split(key)
        shares, means, sds = jnp.array(self.parts).T
        part = jax.random.choice(first, len(shares), x.shape, p=shares)
        noise = means[part] + sds[part] * jax.random.normal(second, x.shape)
        return self.mean(x) + self.scale(x) * noise

    def _mixed(self, function: Any, x: Any, y: Any) -> Any:
        noise = (jnp.asarray(y) - self.mean(x)) / self.scale(x)
        return sum(share * function(noise, mean, sd) for share, mean, sd in self.parts)

    @usual_modes()
    def pdf(self, x: Any, y: Any) -> Array:
        return self._mixed(norm.pdf, x, y) / self.scale(x)

    @usual_modes()
    def cdf(self, x: Any, y: Any) -> Array:
        return self._mixed(norm.cdf, x, y)


def frank(theta: Any = 100.0) -> Frank:
    """Faugeras' model: standard normal margins and a Frank copula.

    θ is his, exp(−the usual parameter). So at 100 the dependence is negative: Kendall's τ = −0.431.
    """
    if isinstance(theta, int | float) and (theta <= 0 or theta == 1):
        raise ValueError(f"theta must be positive and not 1, which is independence. It is {theta}.")
    return Frank(jnp.log(theta))


def heteroscedastic() -> Wave:
    """Y = sin 2X + (0.3 + 0.2|X|) * standard normal noise."""
    return Wave(((1.0, 0.0, 1.0),))


def bimodal() -> Wave:
    """The same with noise that has modes at ±0.9."""
    return Wave(((0.5, -0.9, 0.45), (0.5, 0.9, 0.45)))


def skewed() -> Wave:
    """The same with noise that leans to the right."""
    return Wave(((0.6, -0.5, 0.5), (0.3, 0.4, 0.8), (0.1, 1.8, 1.2)))


def heavy_tailed() -> Wave:
    """The same with noise of four scales, from 0.7 to 15, whose kurtosis is about 140."""
    return Wave(((0.7, 0.0, 0.7), (0.25, 0.0, 1.5), (0.045, 0.0, 4.0), (0.005, 0.0, 15.0)))
