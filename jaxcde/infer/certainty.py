"""Deheuvels' band from one draw."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.infer.bootstrap import Scheme, check_scheme, multipliers
from jaxcde.infer.curves import Band, choose_curve, curve
from jaxcde.model import Model


def certainty_band(
    key: Array,
    model: Model,
    x: Any,
    y: Any = None,
    of: str | None = None,
    scheme: Scheme = "exponential",
) -> Band:
    """The estimate ± D*, the largest gap over the grid between it and one bootstrap draw.

    As n grows, D* matches the largest gap between the estimate and its own mean. It is an error
    scale with no level: it holds that mean in about half of all samples, and ignores the bias.
    `of` is "pdf", "cdf", "quantile", "mean" (the default for a regression) or "moment_density".
    From Deheuvels, "One bootstrap suffices to generate sharp uniform bounds in functional
    estimation", Kybernetika 47 (2011).
    """
    of = choose_curve(model, of, ("pdf", "cdf", "quantile", "mean", "moment_density"))
    estimate = curve(model, x, y, of)
    drawn = curve(_draw(key, model, check_scheme(scheme)), x, y, of)
    return _band(estimate, drawn, of, model.sample.y.width if of.startswith("m") else 1)


@jax.jit(static_argnums=2)
def _draw(key: Array, model: Model, scheme: Scheme) -> Model:
    return model.reweighted(multipliers(key, model.sample, scheme))


@jax.jit(static_argnums=(2, 3))
def _band(estimate: Array, drawn: Array, of: str, responses: int) -> Band:
    gaps = jnp.where(jnp.isfinite(estimate), abs(drawn - estimate), 0)
    width = gaps.reshape(-1, responses).max(0, initial=0).squeeze()
    lower, upper = estimate - width, estimate + width
    if of in ("pdf", "cdf"):  # A raw estimate may itself be out of range.
        lower = jnp.maximum(lower, jnp.minimum(estimate, 0))
    return Band(
        estimate, lower, jnp.minimum(upper, jnp.maximum(estimate, 1)) if of == "cdf" else upper
    )
