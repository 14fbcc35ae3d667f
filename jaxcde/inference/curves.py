"""The curves that bands are put around."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.columns import Column
from jaxcde.data.frames import frame
from jaxcde.data.reading import read
from jaxcde.engine.arrays import blank, plain, traced
from jaxcde.model import DensityModel, Model, check_model
from jaxcde.queries.density import cdf, pdf
from jaxcde.queries.moments import mean, moment_density, slope
from jaxcde.queries.quantiles import quantile

CURVES = ("pdf", "cdf", "quantile", "mean", "slope", "moment_density")


class Labels(NamedTuple):
    quantity: str
    axes: tuple[dict[str, np.ndarray], ...]  # For each, some columns with an entry for each place.


class _Ends(NamedTuple):
    estimate: Array
    lower: Array
    upper: Array


class Band(_Ends):
    """A curve and its limits, each of shape (m, k) or (m,)."""

    labels: Labels | None = None  # Not a field, so that a band stays a tuple of three arrays.

    def labelled(self, labels: Labels | None) -> Self:
        self.labels = labels
        return self

    def to_frame(self, backend: str = "pandas") -> Any:
        """A row for each point, in "pandas", "polars" or "pyarrow".

        A band that has come out of `jit` or `vmap` has positions in place of its labels.
        """
        positions = ({f"axis_{k}": np.arange(n)} for k, n in enumerate(np.shape(self.estimate)))
        axes = self.labels.axes if self.labels else tuple(positions)
        places = np.indices([len(next(iter(axis.values()))) for axis in axes])
        columns: dict[str, Any] = {}
        for axis, place in zip(axes, places):
            for name, values in axis.items():
                while name in columns or name in self._fields:
                    name += "_"
                columns[name] = values[place.ravel()]
        return frame(columns | {k: np.ravel(v) for k, v in self._asdict().items()}, backend)

    def __repr__(self) -> str:
        if traced(self) or not isinstance(self.estimate, Array):
            return f"Band{tuple(self)}"
        estimate, lower, upper = (np.ma.masked_invalid(np.ravel(part)) for part in self)
        unbounded = estimate.count() - (upper - lower).count()
        if not (upper - lower).count():
            return f"Band of shape {self.estimate.shape}, with no finite limits"
        return (
            f"Band of shape {self.estimate.shape}: estimates from {estimate.min():.3g} to "
            f"{estimate.max():.3g}, median half-width {np.ma.median(upper - lower) / 2:.3g}"
        ) + f", unbounded at {unbounded:,} point(s)" * bool(unbounded)


def holding(estimate: Array, lower: Array, upper: Array, asked: Array) -> Band:
    """Widened to hold the estimate, and with no limits where none were `asked` for."""
    lower, upper = (blank(end, ~asked) for end in (lower, upper))
    return Band(estimate, jnp.minimum(lower, estimate), jnp.maximum(upper, estimate))


def choose_curve(model: Model, of: str | None, choices: Sequence[str]) -> str:
    of = of or ("pdf" if isinstance(check_model(model), DensityModel) else "mean")
    if of not in choices:
        raise ValueError(f"of={of!r} is unknown. Pass one of {list(choices)}.")
    if of == "quantile" and not check_model(model).sample.y.columns[0].held:
        raise ValueError("y holds labels, so its quantiles have no band. Pass of='cdf'.")
    return of


def curve(model: Model, x: Any, y: Any, of: str) -> Array:
    if of in ("pdf", "cdf"):
        return (pdf if of == "pdf" else cdf)(model, x, y, grid=True)
    if of == "quantile":
        return quantile(model, x, y)
    if y is not None:
        raise ValueError(f"A band of={of!r} is over x alone. Leave y out.")
    return {"mean": mean, "moment_density": moment_density, "slope": slope}[of](model, x)


def columns_of(data: Any, columns: Sequence[Column], names: Sequence[str]) -> dict[str, Any]:
    """A query as the user wrote it."""
    return {
        name: np.array(values.tolist() if np.ma.is_masked(values) else values)
        for name, values in zip(names, read(data, "x", columns).values)
    }


def across(model: Model, y: Any, of: str) -> tuple[dict[str, Any], ...]:
    """The labels of a curve's second axis, if it has one."""
    x, block = model.sample.x, model.sample.y
    names = block.names("y" if x.width else "x")
    if of in ("pdf", "cdf"):
        return (columns_of(y, block.columns, names),)
    if of == "quantile":
        return ({"level": np.ravel(y).copy()},)
    if of == "slope":
        smooth = [name for name, column in zip(x.names("x"), x.columns) if not column.levels]
        return ({"covariate": np.array(smooth)},)
    return ({"response": np.array(names)},) if len(names) > 1 else ()


def labels_of(model: Model, x: Any, y: Any, of: str) -> Labels | None:
    block = model.sample.x
    if not plain():
        return None
    quantity = f"{of} of {', '.join(model.sample.y.names('y' if block.width else 'x'))}"
    if not block.width:
        return Labels(quantity, across(model, x if y is None else y, of))
    return Labels(quantity, (columns_of(x, block.columns, block.names("x")), *across(model, y, of)))
