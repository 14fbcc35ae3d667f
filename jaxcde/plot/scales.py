"""A model's columns as the axes of a picture."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from jaxcde.data.arguments import per_column
from jaxcde.data.block import Block
from jaxcde.data.reading import read
from jaxcde.model import Model, brief, check_model

FEW = 12  # So few places are each labelled, so they are round numbers.
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # A name with $ in it is no formula.


def canvas(ax: Axes | None) -> Axes:
    return ax or plt.subplots(layout="constrained")[1]


def legend(ax: Axes, handles: Iterable[Any], labels: Iterable[str], title: str = "") -> None:
    box = ax.legend(list(handles), list(labels), title=title, edgecolor="none")
    for text in (*box.get_texts(), box.get_title()):
        text.set(**TEXT)


class Scale:
    """One column. Its places are its values, or the positions of its levels."""

    def __init__(self, model: Model, block: Block, k: int, argument: str) -> None:
        self.column, self.name = block.columns[k], block.names(argument)[k]
        self.counts = (block.pieces[k] if block.pieces else block).counts
        self.rows = block.rows()[np.asarray(model.sample.live), k]
        self.support, self.fences = np.asarray(block.support)[:, k], block.basis["fences"][:, k]

    def grid(self, given: Any = None, count: int = 160, margin: float = 0.0) -> np.ndarray:
        """The places of given values, or even ones that leave the outliers out."""
        if given is not None:
            return read(given, self.name, [self.column]).encode([self.column], self.name)[:, 0]
        if self.column.levels:
            return np.arange(len(self.column.levels), dtype=float)
        if self.column.period:
            return np.linspace(0, self.column.period, count + 1)[:-1]
        low, high = np.clip(np.quantile(self.rows, [0.005, 0.995]), *self.fences)
        room = margin * (high - low)
        low, high = np.clip([low - room, high + room], *self.support)
        if self.counts:
            return np.unique(np.linspace(max(low, 0), high, count).round())
        if count > FEW:
            return np.linspace(low, high, count)
        ticks = np.asarray(MaxNLocator(count, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))
        return np.unique(np.clip(ticks[1:-1], low, high))

    def values(self, places: np.ndarray) -> np.ndarray:
        """What a query takes for these places."""
        levels = np.fromiter(self.column.levels, object)
        return levels[places.astype(int)] if len(levels) else places

    def places(self, answers: Any) -> np.ndarray:
        """The inverse, for what a query returns."""
        answers = np.asarray(answers)
        return self.column.encode(answers.ravel(), self.name, False).reshape(answers.shape)

    def typical(self) -> Any:
        return (
            np.bincount(self.rows.astype(int)).argmax()
            if self.column.levels
            else np.median(self.rows)
        )

    def texts(self, places: np.ndarray) -> list[str]:
        if self.column.levels:
            return [str(level) for level in self.values(places)]
        digits = next(
            (k for k in range(5, 16) if len({f"{p:.{k}g}" for p in places}) == len(set(places))), 16
        )
        return [f"{float(f'{place:.{digits}g}'):,.15g}" for place in places]

    def label(self, axis: Axis) -> None:
        axis.set_label_text(self.name, **TEXT)
        if self.column.levels:
            axis.set_ticks(self.grid(), self.texts(self.grid()), **TEXT)


def response(model: Model) -> Scale:
    if check_model(model).sample.y.width > 1:
        width = model.sample.y.width
        raise ValueError(f"This picture needs one response, and model has {width}. Use corner.")
    return Scale(model, model.sample.y, 0, "y" if model.sample.x.width else "x")


def covariate_scales(model: Model) -> list[Scale]:
    if not check_model(model).sample.x.width:
        raise ValueError("model has no covariates to draw along. Use plot.density.")
    return [Scale(model, model.sample.x, k, "x") for k in range(model.sample.x.width)]


class Section:
    """A line through the covariates, along one of them."""

    def __init__(self, model: Model, along: Any, at: Any, x: Any, count: int = 160) -> None:
        scales, columns = covariate_scales(model), model.sample.x.columns
        chosen = 0 if along is None else per_column({along: 1}, columns, "along", False).index(1)
        self.scale, self.alone = scales[chosen], len(scales) == 1
        self.places = self.scale.grid(x, count)
        self.points = np.empty((len(self.places), len(scales)), object)
        self.held = []
        for k, (scale, value) in enumerate(zip(scales, per_column(at, columns, "at", False))):
            place = np.array([scale.typical()]) if value is None else scale.grid([value])
            self.points[:, k] = scale.values(self.places if k == chosen else place)
            self.held += [f"{scale.name} = {scale.texts(place)[0]}"] * (k != chosen)

    def title(self, ax: Axes) -> None:
        if self.held:
            ax.set_title("at " + brief(self.held, 4), fontsize="medium", **TEXT)
