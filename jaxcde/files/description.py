"""A model as JSON and arrays, and back.

The names of the types and of their fields are the file format. To change one, raise the version
and migrate the description.
"""

import dataclasses
import datetime
import decimal
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde import kernels
from jaxcde.data.block import Block, is_coarse
from jaxcde.data.columns import Column, Periodic
from jaxcde.data.sample import Sample
from jaxcde.data.statistics import Ties
from jaxcde.engine.arrays import real
from jaxcde.engine.problem import Labels
from jaxcde.estimators.adaptive import AdaptiveKernel
from jaxcde.estimators.density import KernelDensity
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.estimators.full_bandwidth import FullBandwidth
from jaxcde.estimators.local_parametric import LocalParametric
from jaxcde.estimators.local_polynomial import LocalPolynomial
from jaxcde.estimators.quantile_copula import QuantileCopula
from jaxcde.estimators.regression import KernelRegression
from jaxcde.estimators.stack import Stack
from jaxcde.estimators.trend import TrendKernel
from jaxcde.kernels.symmetric import HigherOrder
from jaxcde.laws.warp import Knots
from jaxcde.model import Model
from jaxcde.smoothing.smoother import Settings

RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(AdaptiveKernel, DoubleKernel, FullBandwidth, KernelDensity, KernelRegression),
        *(LocalParametric, LocalPolynomial, QuantileCopula, Stack, TrendKernel),
        *(Block, Column, HigherOrder, Knots, Labels, Periodic, Sample, Settings, Ties),
    )
}
FUNCTIONS = kernels.NAMED | {"exp": jnp.exp}
# Names and levels that JSON lacks: the type, and the ways to text and back. Subclasses come first.
LABELS: dict[str, tuple[type, Callable[..., Any], Callable[..., Any]]] = {
    "datetime": (datetime.datetime, lambda t: t.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "seconds": (
        datetime.timedelta,
        lambda t: t.total_seconds(),
        lambda s: datetime.timedelta(0, s),
    ),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


def _fingerprint(function: Any) -> list[float]:
    points = jnp.linspace(-1.9, 2.3, 8) ** 3 / 4
    is_kernel = isinstance(function, kernels.Kernel)
    return (
        function(points, jnp.zeros(()), jnp.ones(())) if is_kernel else function(points)
    ).tolist()


class Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def describe(self, value: Any, field: str = "model") -> Any:
        """None, a number or text as it is, and all else as [its kind, its content]."""
        if isinstance(value, jax.Array | np.ndarray):
            self.arrays[key := f"{field}_{len(self.arrays)}"] = np.asarray(value)
            return ["array", key]
        if isinstance(value, np.generic):
            return self.describe(value.item(), field)
        if value is None or isinstance(value, int | float | str):
            return value
        if RECORDS.get(name := type(value).__name__) is type(value):
            names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
            return [name, {key: self.describe(getattr(value, key), key) for key in names}]
        if isinstance(value, dict):
            return ["dict", {key: self.describe(item, field) for key, item in value.items()}]
        if isinstance(value, tuple):
            return ["tuple", [self.describe(item, field) for item in value]]
        if isinstance(value, Model):
            raise ValueError(f"{name} is a model of your own, and a file holds no code.")
        return self._function(value, field) if callable(value) else self._label(value)

    def _function(self, function: Any, field: str) -> Any:
        for name, known in FUNCTIONS.items():
            if function == known or type(function) is type(known) is kernels.Beta:
                return ["function", name]
        return ["own", ["kernel" if field == "parent" else field, _fingerprint(function)]]

    def _label(self, label: Any) -> Any:
        if type(label).__name__ == "Interval":  # The levels of pandas.cut.
            return ["interval", self.describe((label.left, label.right, label.closed))]
        for name, (kind, write, read) in LABELS.items():
            if isinstance(label, kind) and read(write(label)) == label:
                return [name, write(label)]
        raise ValueError(f"A file cannot hold the name or level {label!r}. Convert those to text.")


@dataclasses.dataclass
class Reader:
    arrays: dict[str, np.ndarray]
    own: list[Any]  # The user's kernels and links.

    def build(self, description: Any) -> Any:
        if not isinstance(description, list):
            return description
        match description:
            case ["array", key]:
                array = self.arrays[key]
                return array.astype(float) if array.dtype.kind == "f" else array
            case ["tuple", items]:
                return tuple(map(self.build, items))
            case ["dict", items]:
                return {key: self.build(item) for key, item in items.items()}
            case ["function", name]:
                return FUNCTIONS[name]
            case ["own", [argument, values]]:
                return self._own(argument, values)
            case ["interval", ends]:
                import pandas

                return pandas.Interval(*self.build(ends))
            case [name, text] if name in LABELS:
                return LABELS[name][2](text)
        name, fields = description
        record = RECORDS[name](**self.build(["dict", fields]))
        return _in_precision(record) if isinstance(record, Block) else record

    def _own(self, argument: str, values: list[float]) -> Any:
        for function in self.own:
            if np.allclose(_fingerprint(function), values, 1e-4, 1e-6):
                return function
        cause = "differs from all that were passed" if self.own else "a file cannot hold"
        raise ValueError(
            f"The model has a {argument} of your own, which {cause}. "
            f"Pass the same one again: load(path, {argument}=...)."
        )


def _in_precision(block: Block) -> Block:
    """A centre from float64 is split again, so that float32 keeps its digits."""
    origin = block.origin.astype(real())
    shift = block.shift + (block.origin - origin)
    return block.replace(origin=origin, shift=shift, coarse=is_coarse(origin, block.scale))
