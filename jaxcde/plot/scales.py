"""A model's columns as the axes of a picture."""

import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from jaxcde.data.arguments import per_column
from jaxcde.data.block import Block
from jaxcde.data.reading import read
from jaxcde.model import Model, brief, check_model

FEW = 12  # So few places are each labelled, so they are round numbers.
LONG_TAIL = 6  # Times the lower half of the rows, from which the upper one calls for a log scale.
SHOWN = (0.005, 0.995)  # The quantiles between which a column is drawn.
HELD, TITLE_WIDTH = 8, 60  # Covariates that a title lists, and characters in its line.
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # A name with $ in it is no formula.


def canvas(ax: Axes | None) -> Axes:
    return ax or plt.subplots(layout="constrained")[1]


def legend(
    ax: Axes, handles: Iterable[Any], labels: Iterable[str], title: str = "", beside: bool = False
) -> None:
    place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    box = ax.legend(list(handles), list(labels), title=title, edgecolor="none", **place)
    for text in (*box.get_texts(), box.get_title()):
        text.set(**TEXT)


def list_held(ax: Axes, held: list[str]) -> None:
    """As the title, in lines that break between covariates."""
    if held:
        text = "at " + brief([each.replace(" ", "\0") for each in held], HELD)
        lines = textwrap.fill(text, TITLE_WIDTH, break_long_words=False, break_on_hyphens=False)
        ax.set_title(lines.replace("\0", " "), fontsize="medium", **TEXT)


class Scale:
    """One column. Its places are its values, or the positions of its levels."""

    def __init__(self, model: Model, block: Block, k: int, argument: str) -> None:
        self.column, self.name = block.columns[k], block.names(argument)[k]
        own = block.pieces[k] if block.pieces else block
        self.counts, self.whole = own.counts, bool(own.counts or self.column.levels)
        self.atoms = np.asarray([] if own.atoms is None or own.counts else own.atoms[0], float)
        self.rows = block.rows()[np.asarray(model.sample.live), k]
        self.support, self.fences = np.asarray(block.support)[:, k], block.basis["fences"][:, k]
        self.smooth = self.rows[
            ~np.isclose(self.rows[:, None], self.atoms, 1e-6, 1e-6 * self.rows.std()).any(1)
        ]
        low, middle, high = np.quantile(self.smooth, [0.01, 0.5, 0.99])
        alone = block is model.sample.y and block.scalar and not (self.whole or self.column.dated)
        self.log = bool(alone and low > 0 and high - middle > LONG_TAIL * (middle - low))

    def grid(self, given: Any = None, count: int = 160, margin: float = 0.0) -> np.ndarray:
        """The places of given values, or even ones that leave the outliers out."""
        if given is not None:
            return read(given, self.name, [self.column]).encode([self.column], self.name)[:, 0]
        if self.column.levels:
            return np.arange(len(self.column.levels), dtype=float)
        if self.column.period:
            return np.linspace(0, self.column.period, count + 1)[:-1]
        if self.log:
            low, high = np.quantile(self.smooth[self.smooth > 0], SHOWN)
            room = (high / low) ** (margin / 2)
            low, high = np.clip([low / room, high * room], *self.support)
            return self._off_atoms(np.geomspace(low, high, count))
        ends = np.quantile(self.smooth, SHOWN)
        low, high = ends if len(self.atoms) else np.clip(ends, *self.fences)
        room = margin * (high - low)
        low, high = np.clip([low - room, high + room], *self.support)
        if self.counts:
            return np.unique(np.linspace(max(low, 0), high, count).round())
        if count > FEW:
            return self._off_atoms(np.linspace(low, high, count))
        whole = np.allclose(self.rows, self.rows.round(), 0, 1e-4)
        locator = MaxNLocator(count, steps=[1, 2, 2.5, 5, 10], integer=whole)
        ticks = np.asarray(locator.tick_values(low, high))
        return np.unique(np.clip(ticks[1:-1], low, high))

    def _off_atoms(self, places: np.ndarray) -> np.ndarray:
        return places[~np.isin(places.astype("float32"), self.atoms.astype("float32"))]

    def stretch(self, places: np.ndarray) -> Any:
        """What turns a density into one on the axis, so that areas show chances."""
        return places if self.log else 1

    def values(self, places: np.ndarray) -> np.ndarray:
        """What a query takes for these places."""
        levels = np.fromiter(self.column.levels, object)
        return levels[places.astype(int)] if len(levels) else places

    def places(self, answers: Any) -> np.ndarray:
        """The inverse, for what a query returns."""
        answers = np.asarray(answers)
        return self.column.encode(answers.ravel(), self.name, False).reshape(answers.shape)

    def typical(self) -> Any:
        """The commonest level, or the median to the digits that the spread calls for."""
        if self.column.levels:
            return np.bincount(self.rows.astype(int)).argmax()
        low, middle, high = np.quantile(self.rows, [0.25, 0.5, 0.75])
        return round(middle, 1 - int(np.floor(np.log10(high - low or self.rows.std() or 1)))) + 0.0

    def texts(self, places: np.ndarray) -> list[str]:
        if self.column.levels:
            return [str(level) for level in self.values(places)]
        if self.column.dated:
            times = np.round(places * 86400).astype("datetime64[s]")
            return np.datetime_as_string(times, "auto").tolist()
        digits = next(
            (k for k in range(5, 16) if len({f"{p:.{k}g}" for p in places}) == len(set(places))), 16
        )
        return [f"{float(f'{place:.{digits}g}'):,.15g}" for place in places]

    def label(self, axis: Axis) -> None:
        axis.set_label_text(self.name, **TEXT)
        if self.column.levels:
            places = self.grid()
            places = places[:: -(-len(places) // FEW) if self.column.kind == "ordered" else 1]
            axis.set_ticks(places, self.texts(places), **TEXT)
        elif self.counts:
            axis.set_major_locator(MaxNLocator(integer=True))
        elif self.column.dated:
            axis.axis_date()
            axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
        elif self.log:
            rescale = getattr(axis.axes, f"set_{axis.axis_name}scale")  # type: ignore[attr-defined]
            if self.rows.min() > 0 and (self.atoms > 0).all():
                rescale("log")
            else:  # With room for zero.
                rescale("symlog", linthresh=10 ** np.floor(np.log10(self.grid()[0])), linscale=0.5)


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
        list_held(ax, self.held)
