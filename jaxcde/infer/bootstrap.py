"""Deheuvels' resampling schemes: a draw is the same model with other row weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.ask.points import check_count, check_model
from jaxcde.data.sample import Sample
from jaxcde.model import Model

Scheme = str | Callable[[Array, int], Array]
SCHEMES = ("exponential", "poisson", "multinomial")


def check_scheme(scheme: Scheme) -> Scheme:
    if not callable(scheme) and scheme not in SCHEMES:
        raise ValueError(f"scheme={scheme!r} is unknown. Pass one of {SCHEMES}, or a sampler.")
    return scheme


def units(sample: Sample) -> Array:
    """For each row, the number of what is drawn as one: itself, its group or its block of time."""
    if sample.groups is None:
        return jnp.maximum(jnp.cumsum(sample.live) - 1, 0)
    if not sample.groups.radius:
        return sample.groups.values
    # Dependence across a block's ends is lost, so a block spans the dependence many times.
    count = sample.live.sum()
    block = jnp.maximum(4 * sample.groups.radius, jnp.ceil(count ** (1 / 3)).astype(int))
    return sample.groups.values // jnp.minimum(block, count // 2)


def draw(key: Array, size: int, count: Array, scheme: Scheme) -> Array:
    """`size` multipliers with mean 1 and variance 1, of which the first `count` will be used."""
    if scheme == "exponential":
        return jax.random.exponential(key, (size,))
    if scheme == "poisson":  # By inversion, which is many times faster than `random.poisson`.
        below = jnp.cumsum(jnp.cumprod(1 / jnp.maximum(jnp.arange(12), 1))) / jnp.e
        return (jax.random.uniform(key, (size, 1)) > below).sum(1) * 1.0
    if scheme == "multinomial":
        picks = jax.random.randint(key, (size,), 0, count)
        return jnp.bincount(picks, 1.0 * (jnp.arange(size) < count), length=size)
    assert callable(scheme)
    drawn = jnp.asarray(scheme(key, size), float)
    if drawn.shape != (size,):
        raise ValueError(f"scheme(key, n) gave shape {drawn.shape}. It must give ({size},).")
    return drawn


def multipliers(key: Array, sample: Sample, scheme: Scheme) -> Array:
    """One draw's multiplier for each row."""
    unit = units(sample)
    drawn = draw(key, len(sample), unit.max() + 1, scheme)[unit]
    return jnp.where((drawn * sample.shares).sum() <= 0, 1, drawn)


def bootstrap(
    key: Array,
    model: Model,
    statistic: Callable[[Any], Any],
    draws: int = 1000,
    scheme: Scheme = "exponential",
) -> Any:
    """`statistic(reweighted model)` for each draw, stacked along a new first axis.

    A draw multiplies the row weights, by group or by block of time if the model has those. It
    recomputes the margins and keeps the bandwidths. "exponential" and "poisson" are Deheuvels'
    scheme R.1, and "multinomial" is R.2. A sampler `scheme(key, n)` of your own returns n
    multipliers of mean 1 and variance 1; negative ones make a proper conditional form answer NaN.

    >>> import jaxcde as cde
    >>> model = cde.kernel_regression([0, 1, 2, 3], [0, 2, 1, 3])
    >>> cde.bootstrap(jax.random.key(0), model, lambda m: cde.mean(m, [1, 2]), draws=50).shape
    (50, 2)
    """
    if not callable(statistic):
        raise ValueError("statistic must be a function of a model.")
    draws, scheme = check_count(draws, "draws"), check_scheme(scheme)
    return _bootstrap(key, check_model(model), statistic, draws, scheme)


@jax.jit(static_argnums=(2, 3, 4))
def _bootstrap(key: Array, model: Model, statistic: Any, draws: int, scheme: Scheme) -> Any:
    def one(key: Array) -> Any:
        return statistic(model.reweighted(multipliers(key, model.sample, scheme)))

    return model.each(lambda k: one(jax.random.fold_in(key, k)), jnp.arange(draws))
