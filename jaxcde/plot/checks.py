"""Pictures of how far a model can be trusted."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxcde.diagnostics import pit, ranks
from jaxcde.diagnostics.rows import shares_of
from jaxcde.model import Model, check_model
from jaxcde.plot.scales import TEXT, canvas, legend, response
from jaxcde.selection.search import Report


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
