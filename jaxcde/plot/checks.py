"""Pictures of how far a model can be trusted."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxcde.data.arguments import check_count
from jaxcde.diagnostics import pit, ranks
from jaxcde.diagnostics.rows import shares_of
from jaxcde.model import Model
from jaxcde.plot.scales import TEXT, canvas, legend, response
from jaxcde.selection.search import Report


def calibration(
    model: Model, x: Any = None, y: Any = None, *, censored: Any = None, ax: Axes | None = None
) -> Axes:
    """How often y lies under each predicted quantile, on held-out rows or by leave-one-out.

    The shading holds the curve of a right model in at least 95% of samples of independent rows.
    A vector y has a curve for each column, and one for how often its regions hold it.
    """
    (curves, shares), block = _levels(model, x, y, censored), model.sample.y
    ax, line = canvas(ax), np.array([0.0, 1.0])
    reach = np.sqrt(np.log(2 / 0.05) / 2 * (shares @ shares))  # Dvoretzky, Kiefer and Wolfowitz.
    ax.fill_between(line, line - reach, line + reach, color="0.9", linewidth=0)
    ax.plot(line, line, color="0.5", linewidth=1)
    lines = []
    for values in curves:
        order = np.argsort(values)
        lines += ax.step(
            np.r_[0, values[order], 1], np.r_[0, shares[order].cumsum(), 1], where="post"
        )
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="predicted level")
    ax.set_ylabel(f"share of {'rows' if block.width > 1 else response(model).name} below", **TEXT)
    if block.width > 1:
        lines[-1].set(color="black", linewidth=2)
        legend(ax, lines, [*block.names("y"), "joint regions"])
    return ax


def pit_histogram(
    model: Model,
    x: Any = None,
    y: Any = None,
    bins: int = 20,
    *,
    censored: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The PIT values, on held-out rows or by leave-one-out. A right model's are flat.

    A U means that it is too sure, and a hump that it is too vague. The shading holds a bar of a
    right model in about 95% of samples of independent rows.
    """
    name, bins = response(model).name, check_count(bins, "bins")
    (values,), shares = _levels(model, x, y, censored)
    ax, reach = canvas(ax), 1.96 * np.sqrt((bins - 1) * shares @ shares)
    ax.axhspan(1 - reach, 1 + reach, color="0.9", linewidth=0)
    ax.hist(values, bins, range=(0, 1), density=True, weights=shares, alpha=0.6, edgecolor="white")
    ax.axhline(1, color="0.5", linewidth=1)
    ax.set(xlim=(0, 1), ylim=(0, None), ylabel="density")
    ax.set_xlabel(f"predicted level of {name}", **TEXT)
    return ax


def _levels(model: Model, x: Any, y: Any, censored: Any) -> tuple[np.ndarray, np.ndarray]:
    """The PIT values of each column and a vector's ranks, with the rows' shares."""
    key = jax.random.key(0)
    curves = np.atleast_2d(np.asarray(pit(model, x, y, censored=censored, key=key)).T)
    if len(curves) > 1:
        curves = np.vstack([curves, ranks(model, x, y, key=key)])
    shares = np.asarray(shares_of(model, len(curves.T), x is not None, None)) * ~np.isnan(curves[0])
    return curves[:, shares > 0], shares[shares > 0] / shares.sum()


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
