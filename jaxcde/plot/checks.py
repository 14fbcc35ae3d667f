"""Pictures of how far a model can be trusted."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxcde.data.reading import read
from jaxcde.diagnostics import pit, ranks
from jaxcde.diagnostics.rows import shares_of
from jaxcde.inference.curves import CURVES, Band, choose_curve
from jaxcde.model import Model, check_model
from jaxcde.plot.scales import TEXT, canvas, covariate_scales, legend, response
from jaxcde.selection.search import Report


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

    ax, order, lines = canvas(ax), np.argsort(places), []
    # A few huge limits, where there are no rows, must not flatten the curves.
    shown = ends[np.isfinite(ends)]
    reach = 2 * np.ptp(ends[0][np.isfinite(ends[0])]) + 2 * np.median(
        np.abs(shown - np.median(shown))
    )
    low, high = np.clip(
        [shown.min(), shown.max()], np.nanmin(ends[0]) - reach, np.nanmax(ends[0]) + reach
    )
    for estimate, lower, upper in np.clip(curves[..., order], low, high):
        lines += ax.plot(places[order], estimate, "o" if across.column.levels else "-")
        style: dict[str, Any] = {"color": lines[-1].get_color(), "alpha": 0.2}
        if across.column.levels:
            ax.vlines(places[order], lower, upper, linewidth=8, **style)
        else:
            ax.fill_between(places[order], lower, upper, linewidth=0, **style)
    ax.set_ymargin(0)
    ax.set_ylabel(name.replace("moment_density", "moment density", 1), **TEXT)
    across.label(ax.xaxis)
    if labels:
        legend(ax, lines, labels, title)
    return ax


def calibration(
    model: Model, x: Any = None, y: Any = None, *, censored: Any = None, ax: Axes | None = None
) -> Axes:
    """How often y lies under each predicted quantile, on held-out rows or by leave-one-out.

    The shading holds the curve of a right model in at least 95% of samples of independent rows.
    A vector y has a curve for each column, and one for how often its regions hold it.
    """
    key, block = jax.random.key(0), check_model(model).sample.y
    curves = np.atleast_2d(np.asarray(pit(model, x, y, censored=censored, key=key)).T)
    if block.width > 1:
        curves = np.vstack([curves, ranks(model, x, y, key=key)])
    shares = np.asarray(shares_of(model, len(curves.T), x is not None, None)) * ~np.isnan(curves[0])
    kept, shares = shares > 0, shares / shares.sum()
    ax, line = canvas(ax), np.array([0.0, 1.0])
    reach = np.sqrt(np.log(2 / 0.05) / 2 * (shares @ shares))  # Dvoretzky, Kiefer and Wolfowitz.
    ax.fill_between(line, line - reach, line + reach, color="0.9", linewidth=0)
    ax.plot(line, line, color="0.5", linewidth=1)
    lines = []
    for values in curves[:, kept]:
        order = np.argsort(values)
        lines += ax.step(
            np.r_[0, values[order], 1], np.r_[0, shares[kept][order].cumsum(), 1], where="post"
        )
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="predicted level")
    ax.set_ylabel(f"share of {'rows' if block.width > 1 else response(model).name} below", **TEXT)
    if block.width > 1:
        lines[-1].set(color="black", linewidth=2)
        legend(ax, lines, [*block.names("y"), "joint regions"])
    return ax


def search(report: Report, *, ax: Axes | None = None) -> Axes:
    """The loss at each step of `select`, and the loss that it ended with."""
    if not isinstance(report, Report) or np.ndim(report.loss):
        raise ValueError("report must be the second result of one `select`.")
    ax, history = canvas(ax), np.asarray(report.history)[: int(report.steps)]
    ax.plot(np.arange(1, len(history) + 1), history, ".-", linewidth=1)
    ax.axhline(float(report.loss), color="0.5", linewidth=1)
    ax.set(xlabel="step", ylabel="leave-one-out loss")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _points(model: Model, x: Any, y: Any) -> tuple[Any, Any, Any]:
    columns = model.sample.x.columns
    return covariate_scales(model), read(x, "x", columns).encode(columns, "x"), y
