"""Faugeras' three rules for where the covariates are sparse."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcde.engine.term import Term
from jaxcde.estimators.smoother import Smoother
from jaxcde.sums.exact import LeftOut


def _rule(model: Smoother, log_density: Array) -> tuple[Array, Any]:
    """Whether the marginal takes the estimate's place, and the share of it that is kept."""
    clip = jnp.zeros(()) if model.clip is None else model.clip
    log_density -= model.sample.x.log_scale
    sparse = jnp.isneginf(log_density) | (log_density < jnp.log(clip))
    if model.settings.fallback == "marginal":
        return sparse, 1.0
    share = jnp.exp(jnp.where(sparse, log_density, 0)) / jnp.where(sparse & (clip > 0), clip, 1)
    return jnp.zeros_like(sparse), share if model.settings.fallback == "floor" else 1.0 - sparse


def at(model: Smoother, x: Array, weights: Array) -> tuple[Array, Any]:
    return _rule(model, model.neighbourhood().terms(x).times(Term(0.0, weights)).sum().log())


def left_out(model: Smoother, sums: LeftOut) -> tuple[Array, Any]:
    return _rule(model, sums.log_density(model.neighbourhood(), None, False))
