"""Pictures of bands."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxcde.data.reading import read
from jaxcde.inference.curves import CURVES, Band, choose_curve
from jaxcde.model import Model, check_model
from jaxcde.plot.scales import TEXT, canvas, covariate_scales, legend, list_held, response

FEW_PLACES = 3  # So few are drawn apart, and not as a curve.


def band(
    model: Model,
    band: Band,
    x: Any,
    y: Any = None,
    of: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A band, given the `x`, `y` and `of` that it was made with. Infinite limits reach the frame.

    A density or a cdf is drawn over y, with a curve for each x. The others are drawn over the first
    covariate that varies.
    """
    of, scale = choose_curve(check_model(model), of, CURVES), response(model)
    scales, points, y = (
        ([], np.zeros((1, 0)), x) if not model.sample.x.width else _points(model, x, y)
    )
    varying = [k for k in range(len(scales)) if np.ptp(points[:, k]) > 0] or range(len(scales))[:1]
    ends = np.asarray(band, float)
    if of in ("pdf", "cdf"):
        across, places, name = scale, scale.grid(y), "density" if of == "pdf" else "cdf"
        labels = [", ".join(p) for p in zip(*(scales[k].texts(points[:, k]) for k in varying))]
        title, shape = ", ".join(scales[k].name for k in varying), (len(points), len(places))
    elif scales:
        across, places, name = scales[varying[0]], points[:, varying[0]], f"{of} of {scale.name}"
        labels = [f"{100 * level:.4g}%" for level in np.ravel(y)] if of == "quantile" else []
        if of == "slope" and ends[0].size > len(points):
            labels = [each.name for each in scales if not each.column.levels]
        title, shape = "", (len(points), len(labels) or 1)
    else:
        raise ValueError(f"The {of} of a density has no covariate to be drawn along.")
    if ends[0].size != np.prod(shape):
        raise ValueError(f"band has shape {ends.shape[1:]}, but x, y and of give {shape}.")
    curves = ends.reshape(3, *shape).transpose((1, 0, 2) if across is scale else (2, 0, 1))

    ax = canvas(ax)
    lines = _draw(ax, places, curves, bool(across.column.levels))
    ax.set_ylabel(name.replace("moment_density", "moment density", 1), **TEXT)
    across.log = False  # Limits of a density are in y's own units.
    across.label(ax.xaxis)
    held = (k for k in range(len(scales)) if k not in varying)
    list_held(ax, [f"{scales[k].name} = {scales[k].texts(points[:1, k])[0]}" for k in held])
    if labels:
        legend(ax, lines, labels, title, beside=True)
    return ax


def effect(band: Band, *, ax: Axes | None = None) -> Axes:
    """What `effect` returned: a mean over the values, or else a curve over y for each value."""
    labels = getattr(band, "labels", None)
    if labels is None or any(len(axis) != 1 for axis in labels.axes):
        raise ValueError("band must be as `effect` returned it. For others, use plot.band.")
    *others, (name, values) = (item for axis in labels.axes for item in axis.items())
    ax, text = canvas(ax), values.dtype.kind in "OUSb"
    places, apart = np.arange(len(values)) if text else values, text or len(values) <= FEW_PLACES
    curves = np.asarray(band, float).reshape(3, -1, len(values)).swapaxes(0, 1)
    lines = _draw(ax, places, curves, apart)
    if np.prod(ax.get_ylim()) < 0:
        ax.axhline(0, color="0.5", linewidth=1, zorder=0)
    if apart:
        ax.set_xticks(places, _texts(values), **TEXT)
        ax.set_xmargin(0.5 / len(values))
    ax.set_xlabel(name, **TEXT)
    ax.set_ylabel(labels.quantity, **TEXT)
    for title, each in others:
        legend(ax, lines, _texts(each), title, beside=True)
    return ax


def _texts(values: np.ndarray) -> list[str]:
    return [f"{value:.6g}" if values.dtype.kind == "f" else str(value) for value in values]


def _draw(ax: Axes, places: np.ndarray, curves: np.ndarray, apart: bool) -> list[Any]:
    """Each curve is an estimate, a lower limit and an upper one."""
    # A few huge limits, where there are no rows, must not flatten the curves.
    shown, estimates = (part[np.isfinite(part)] for part in (curves, curves[:, 0]))
    reach = 2 * np.ptp(estimates) + 2 * np.median(np.abs(shown - np.median(shown)))
    ends = np.nan_to_num([np.nanmin(curves), np.nanmax(curves)])
    low, high = np.clip(ends, estimates.min() - reach, estimates.max() + reach)
    order, lines = np.argsort(places), []
    for estimate, lower, upper in np.clip(curves[..., order], low, high):
        lines += ax.plot(places[order], estimate, "o" if apart else "-")
        style: dict[str, Any] = {"color": lines[-1].get_color(), "alpha": 0.2}
        if apart:
            ax.vlines(places[order], lower, upper, linewidth=8, **style)
        else:
            ax.fill_between(places[order], lower, upper, linewidth=0, **style)
    ax.set_ymargin(0)
    return lines


def _points(model: Model, x: Any, y: Any) -> tuple[Any, Any, Any]:
    columns = model.sample.x.columns
    return covariate_scales(model), read(x, "x", columns).encode(columns, "x"), y
