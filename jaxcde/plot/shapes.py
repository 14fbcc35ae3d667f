"""Pictures of a distribution as it changes with x."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from jaxcde.data.arguments import read_levels
from jaxcde.model import Model, check_model
from jaxcde.plot.scales import FEW, TEXT, Scale, Section, canvas, legend, response
from jaxcde.queries.density import pdf
from jaxcde.queries.exact import predict
from jaxcde.queries.quantiles import quantile

MOST_DOTS = 2000
RIDGE, TALLEST = 1.5, 3.0  # In rows: the usual height of a slice, and that at which one is cut off.


def density(
    model: Model,
    x: Any = None,
    y: Any = None,
    *,
    along: Any = None,
    at: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """f(y|x) as a heat map. A `kernel_density` gives a curve, or with two columns a heat map."""
    block = check_model(model).sample.y
    if not model.sample.x.width and block.width == 1:
        scale, ax = response(model), canvas(ax)
        places = scale.grid(x, margin=0.15)
        draw: Any = ax.bar if scale.whole else ax.plot
        draw(places, np.asarray(pdf(model, scale.values(places))) * scale.stretch(places))
        for atom in scale.atoms:
            _stem(ax, atom, 0, float(pdf(model, atom)), ax.get_xaxis_transform())
        scale.label(ax.xaxis)
        ax.set(ylabel=_unit(scale), ylim=(0, None))
        return ax
    if not model.sample.x.width and block.width == 2:
        across, up = (Scale(model, block, k, "x") for k in range(2))
        columns, rows = across.grid(x, margin=0.15), up.grid(y, margin=0.15)
        points = np.meshgrid(across.values(columns), up.values(rows), indexing="ij")
        values = pdf(model, np.stack(points, -1).reshape(-1, 2)).reshape(len(columns), -1)
        ax = canvas(ax)
    else:
        up, section = response(model), Section(model, along, at, x)
        across, columns, rows = section.scale, section.places, up.grid(y, margin=0.1)
        (values, chances), ax = _heights(model, section, up, rows), canvas(ax)
        section.title(ax)
        if len(up.atoms):
            at_x, at_y = np.meshgrid(columns, up.atoms, indexing="ij")
            marks = ax.scatter(at_x, at_y, 60, chances, marker="s", cmap="Oranges", vmin=0, vmax=1)
            marks.set(linewidth=0, zorder=3)
            ax.figure.colorbar(marks, ax=ax, label="probability of an atom")
    # One narrow peak must not leave the rest blank.
    top = np.nanquantile(values, 0.997)
    mesh = ax.pcolormesh(columns, rows, values.T, cmap="Blues", vmin=0, vmax=top, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=_unit(up), extend="max")
    across.label(ax.xaxis)
    up.label(ax.yaxis)
    return ax


def slices(
    model: Model,
    x: Any = None,
    y: Any = None,
    *,
    along: Any = None,
    at: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The densities of y at a few x, stacked on one scale."""
    scale, section = response(model), Section(model, along, at, x, count=FEW)
    places = scale.grid(y, margin=0.1)
    (values, chances), ax = _heights(model, section, scale, places), canvas(ax)
    # One sharp ridge must not flatten the others.
    unit = 0.9 / np.nanmax(values) if scale.whole else RIDGE / np.nanmedian(values.max(1))
    for k, heights in enumerate(np.minimum(values * unit, TALLEST)):
        style: dict[str, Any] = {
            "facecolor": ("C0", 0.6),
            "edgecolor": "0.15",
            "zorder": 2 - k / len(values),
        }
        if scale.whole:
            ax.bar(places, heights, bottom=k, **style)
        else:
            ax.fill_between(places, k, k + heights, **style)
        for atom, chance in zip(scale.atoms, chances[k]):
            _stem(ax, atom, k, chance, ax.transData)
    scale.label(ax.xaxis)
    ax.set_ylabel(section.scale.name, **TEXT)
    ax.set_yticks(range(len(values)), section.scale.texts(section.places), **TEXT)
    section.title(ax)
    return ax


def fan(
    model: Model,
    x: Any = None,
    levels: Any = (0.5, 0.8, 0.95),
    *,
    along: Any = None,
    at: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The median, and the central intervals that hold each of the `levels`."""
    scale, section, levels = response(model), Section(model, along, at, x), descending(levels)
    q = np.r_[0.5, (1 - levels) / 2, (1 + levels) / 2]
    median, *ends = scale.places(quantile(model, section.points, q)).T
    ax, intervals = canvas(ax), np.reshape(ends, (2, len(levels), -1, 1)).transpose(2, 1, 3, 0)
    apart = bool(section.scale.column.levels)
    ax.plot(section.places, median, "_" if apart else "-", color="C0", markersize=30)
    return _shade(ax, section, scale, intervals, levels, smooth=not apart)


def regions(
    model: Model,
    x: Any = None,
    levels: Any = (0.5, 0.9),
    *,
    along: Any = None,
    at: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The highest-density regions that hold each of the `levels`."""
    scale, section, levels = response(model), Section(model, along, at, x), descending(levels)
    intervals = np.array(predict(model, section.points).hdr(levels, max_count=16).intervals)
    if scale.column.levels:
        intervals = scale.places(intervals)
    return _shade(canvas(ax), section, scale, intervals, levels, smooth=False)


def _heights(model: Model, section: Section, scale: Scale, places: np.ndarray) -> Any:
    """At each x, the density on the axis, and the chances of the atoms."""
    points = scale.values(np.append(places, scale.atoms))
    values = np.asarray(pdf(model, section.points, points, grid=True))
    return values[:, : len(places)] * scale.stretch(places), values[:, len(places) :]


def _stem(ax: Axes, atom: float, base: float, chance: float, transform: Any) -> None:
    top = base + 0.9 * chance
    ax.plot(
        [atom, atom], [base, top], "C1", linewidth=4, solid_capstyle="butt", transform=transform
    )
    ax.text(
        atom, base, f"  {chance:.0%}", color="C1", size="small", va="bottom", transform=transform
    )


def _unit(scale: Scale) -> str:
    return "probability" if scale.whole else "density of the log" if scale.log else "density"


def descending(levels: Any) -> np.ndarray:
    return np.sort(np.atleast_1d(read_levels(levels, "levels", closed=False)))[::-1]


def blues(count: int) -> np.ndarray:
    return colormaps["Blues"](np.linspace(0.2, 0.5, count))


def _shade(
    ax: Axes, section: Section, scale: Scale, intervals: Any, levels: np.ndarray, smooth: bool
) -> Axes:
    """Draw (x, levels, count, 2) intervals, with the rows if no other covariate is held."""
    places, apart = section.places, bool(section.scale.column.levels) or len(section.places) < 2
    intervals = intervals + np.array([-0.5, 0.5]) * scale.whole
    # What lies beyond a follow-up is drawn to its end.
    intervals = np.nan_to_num(
        intervals, nan=np.nan, posinf=scale.rows.max(), neginf=scale.rows.min()
    )
    widths = np.full(len(places), 0.6) if apart else np.gradient(places)
    colours = blues(len(levels))
    for colour, ends in zip(colours, intervals.transpose(1, 0, 2, 3)):
        if smooth:
            ax.fill_between(places, *ends[:, 0].T, color=colour, linewidth=0)
            continue
        k, j = np.nonzero(np.isfinite(ends).all(2))
        low, high = ends[k, j].T
        ax.bar(places[k], high - low, widths[k], low, color=colour, linewidth=0, antialiased=False)
        ax.plot(places[k][low == high], low[low == high], "s", color=colour, markersize=4)
    ax.use_sticky_edges = False
    if section.alone:
        every = len(scale.rows) // MOST_DOTS + 1
        dots = section.scale.rows[::every], scale.rows[::every]
        ax.autoscale_view()
        ax.plot(*dots, "k.", alpha=0.4, markersize=2, scalex=False, scaley=False)
    legend(ax, (Patch(color=colour) for colour in colours), (f"{100 * p:.4g}%" for p in levels))
    section.scale.label(ax.xaxis)
    scale.label(ax.yaxis)
    section.title(ax)
    return ax
