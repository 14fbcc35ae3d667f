"""Pictures of a vector y at one x."""

import itertools
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from jaxcde.model import Model, check_density
from jaxcde.plot.scales import Scale, canvas, legend
from jaxcde.plot.shapes import blues, descending
from jaxcde.queries.exact import predict

DRAWS, CELLS = 50_000, 60
SHOWN, ROOM = 0.002, 0.1  # The share of the draws beyond an axis's end, before it gets some room.
BLUR = np.exp(-0.5 * (np.arange(CELLS) - np.arange(CELLS)[:, None]) ** 2 / 0.7**2)


class Drawn:
    """Draws at one x. They serve every kind of column, and every pair, with one program."""

    def __init__(self, model: Model, x: Any, columns: Any) -> None:
        block, distribution = check_density(model).sample.y, predict(model, x)
        if block.width < 2 or np.prod(distribution.shape) != 1:
            raise ValueError("This picture needs a model of several responses, and a single x.")
        self.chosen = block.positions(range(block.width) if columns is None else columns, "columns")
        draws = np.reshape(distribution.sample(jax.random.key(0), DRAWS), (DRAWS, -1))
        if np.isnan(draws).any():
            raise ValueError("x holds a value that the model has no answer for.")
        argument = "y" if model.sample.x.width else "x"
        self.scales = [Scale(model, block, k, argument) for k in self.chosen]
        self.places = [
            scale.places(draws[:, k]) if scale.column.held else draws[:, k]
            for scale, k in zip(self.scales, self.chosen)
        ]
        self.whole = [scale.whole for scale in self.scales]

    def edges(self, k: int) -> np.ndarray:
        low, high = np.quantile(self.places[k], [SHOWN, 1 - SHOWN])
        if self.whole[k]:
            step = np.ceil((high - low + 1) / CELLS)
            return np.arange(np.floor(low) - 0.5, high + step, step)
        room = ROOM * (high - low or 1)
        low, high = np.clip([low - room, high + room], *self.scales[k].support)
        return np.linspace(low, high, CELLS + 1)

    def one(self, ax: Axes, k: int) -> None:
        ax.hist(self.places[k], self.edges(k).tolist(), histtype="stepfilled", color=blues(2)[1])

    def pair(self, ax: Axes, across: int, up: int, levels: np.ndarray) -> None:
        edges = self.edges(across), self.edges(up)
        counts = np.histogram2d(self.places[across], self.places[up], edges)[0]
        for k in (across, up):
            counts = (counts if self.whole[k] else (BLUR / BLUR.sum(0)) @ counts).T
        ordered = np.sort(counts, None)[::-1]
        heights = ordered[
            np.searchsorted(ordered.cumsum(), levels * DRAWS).clip(max=counts.size - 1)
        ]
        for height, colour in zip(heights, blues(len(levels))):
            if self.whole[across] or self.whole[up]:
                inside = np.where(height <= counts.T, 1, np.nan)
                ax.pcolormesh(*edges, inside, cmap=ListedColormap([colour]))
            else:
                middles = (np.r_[e[0], (e[2:-1] + e[1:-2]) / 2, e[-1]] for e in edges)
                ax.contourf(*middles, counts.T, [height, np.inf], colors=[colour])


def _key(ax: Axes, levels: np.ndarray) -> None:
    legend(ax, (Patch(color=c) for c in blues(len(levels))), (f"{100 * p:.4g}%" for p in levels))


def contours(
    model: Model,
    x: Any = None,
    levels: Any = (0.5, 0.9),
    *,
    columns: Any = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """At one x, the highest-density regions of two `columns` of y, for each of the `levels`."""
    drawn, levels = Drawn(model, x, columns), descending(levels)
    if len(drawn.chosen) != 2:
        raise ValueError("columns must name two of y's. For more, use plot.corner.")
    drawn.pair(ax := canvas(ax), 0, 1, levels)
    drawn.scales[0].label(ax.xaxis)
    drawn.scales[1].label(ax.yaxis)
    _key(ax, levels)
    return ax


def corner(
    model: Model, x: Any = None, levels: Any = (0.5, 0.9), *, columns: Any = None, truth: Any = None
) -> np.ndarray:
    """At one x, each of y's `columns` and the `contours` of each pair, on a new grid of axes.

    `truth` is one y, to be marked.
    """
    drawn, levels = Drawn(model, x, columns), descending(levels)
    count, block = len(drawn.chosen), model.sample.y
    marks = np.full(block.width, np.nan) if truth is None else block.points(truth, "truth").values
    if marks.size != block.width:
        raise ValueError("truth must be a single y.")
    marks, size = marks.ravel()[list(drawn.chosen)], min(1.5 + 1.6 * count, 24)
    axes = plt.subplots(
        count, count, sharex="col", squeeze=False, figsize=(size, size), layout="constrained"
    )[1]
    for up, across in itertools.product(range(count), repeat=2):
        ax = axes[up, across]
        if across > up:
            ax.set_axis_off()
            continue
        if across == up:
            drawn.one(ax, up)
            ax.set_yticks([])
        else:
            drawn.pair(ax, across, up, levels)
            ax.axhline(marks[up], color="C3", linewidth=1)
            drawn.scales[up].label(ax.yaxis)
        ax.axvline(marks[across], color="C3", linewidth=1)
        drawn.scales[across].label(ax.xaxis)
        ax.label_outer()
    _key(axes[0, -1], levels)
    return axes
