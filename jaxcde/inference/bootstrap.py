"""Deheuvels' resampling schemes: a draw is the same model with other row weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.arguments import check_count
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace, to_device, to_host, traced
from jaxcde.engine.devices import sharded_map
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.shapes import PerRow
from jaxcde.engine.tiles import check_size, map_tiles, tile_size
from jaxcde.model import DensityModel, Model, check_model

Scheme = str | Callable[[Array, int], Array]
SCHEMES = ("exponential", "poisson", "multinomial")
DRAWS_AT_ONCE = 16  # Enough for a matrix product, and each may hold several tiles of its own.


def check_scheme(scheme: Scheme) -> Scheme:
    if not callable(scheme) and scheme not in SCHEMES:
        raise ValueError(f"scheme={scheme!r} is unknown. Pass one of {SCHEMES}, or a sampler.")
    return scheme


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


def drawn_on(sample: Sample, scheme: Scheme) -> Sample:
    """Padding only appends to a named scheme's numbers. A user's sampler is told the true n."""
    return sample if callable(scheme) or traced(sample) else sample.padded()


def reweighted(model: Any, multipliers: PerRow) -> Any:
    """A draw: the same model with its row weights multiplied."""
    sample, xp = to_host(model.sample), namespace(multipliers := to_host(multipliers))
    weights = multipliers if sample.weights is None else sample.weights * multipliers
    valid = sample.valid
    if sample.x.width and isinstance(model, DensityModel) and model.proper:
        valid = valid & xp.all(multipliers >= 0)
    model = model.reweighted(to_device(weights))
    return model.replace(sample=model.sample.replace(valid=to_device(valid)))


@program(2)
def multipliers(key: Array, sample: Sample, scheme: Scheme) -> PerRow:
    """One draw's multiplier for each row."""
    unit = sample.units()
    drawn = draw(key, len(sample), unit.max() + 1, scheme)[unit]
    return jnp.where((drawn * sample.probabilities).sum() <= 0, 1, drawn)


@usual_modes()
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


@program(2, 3, 4)
def _bootstrap(key: Array, model: Model, statistic: Any, draws: int, scheme: Scheme) -> Any:
    def part(common: tuple[Array, Model], numbers: Array) -> Any:
        key, model = common

        def one(k: Array) -> Any:
            return statistic(
                reweighted(model, multipliers(jax.random.fold_in(key, k), model.sample, scheme))
            )

        return map_tiles(
            jax.vmap(one),
            numbers,
            min(DRAWS_AT_ONCE, 4 * tile_size() // max(model.cost, len(model.sample))),
        )

    out = sharded_map(part, (key, model), jnp.arange(draws))
    check_size(sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(out)))
    return out
