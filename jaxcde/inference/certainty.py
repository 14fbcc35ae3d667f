"""Deheuvels' band from one draw."""

from jax import Array

from jaxcde.engine.arrays import namespace, rearranged, to_device, to_host
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data
from jaxcde.inference.bootstrap import Scheme, check_scheme, drawn_on, multipliers, reweighted
from jaxcde.inference.curves import Band, choose_curve, curve, labels_of
from jaxcde.model import Model


@usual_modes()
def certainty_band(
    key: Array,
    model: Model,
    x: Data,
    y: Data = None,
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
    drawn = multipliers(key, drawn_on(model.sample, check_scheme(scheme)), scheme)
    other = curve(reweighted(model, rearranged(lambda a: a[: len(model.sample)], drawn)), x, y, of)
    estimate, other = to_host((estimate, other))
    xp, responses = namespace(estimate, other), model.sample.y.width if of.startswith("m") else 1
    finite = xp.isfinite(estimate)
    gaps = abs(xp.where(finite, other, 0) - xp.where(finite, estimate, 0))
    width = gaps.reshape(-1, responses).max(0, initial=0).squeeze()
    lower, upper = estimate - width, estimate + width
    if of in ("pdf", "cdf"):  # A raw estimate may itself be out of range.
        lower = xp.maximum(lower, xp.minimum(estimate, 0))
    upper = xp.minimum(upper, xp.maximum(estimate, 1)) if of == "cdf" else upper
    return to_device(Band(estimate, lower, upper)).labelled(labels_of(model, x, y, of))
