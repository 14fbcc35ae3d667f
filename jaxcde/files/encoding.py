"""Plain values as JSON and arrays, and back. All but None, numbers and text is [tag, content]."""

import dataclasses
import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde import kernels
from jaxcde.data.columns import Periodic, periodic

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


def encode(value: Any, arrays: dict[str, np.ndarray], field: str = "model") -> Any:
    """Its arrays are put in `arrays`."""
    if isinstance(value, jax.Array | np.ndarray):
        arrays[key := f"{field}_{len(arrays)}"] = np.asarray(value)
        return ["array", key]
    if isinstance(value, np.generic):
        return encode(value.item(), arrays, field)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return ["dict", {key: encode(item, arrays, key) for key, item in value.items()}]
    if isinstance(value, tuple | list):
        return ["tuple", [encode(item, arrays, field) for item in value]]
    if isinstance(value, Periodic):
        return ["periodic", value.period]
    if isinstance(value, kernels.HigherOrder):
        return ["higher_order", encode((value.parent, value.order), arrays, field)]
    if not callable(value):
        return _encode_label(value)
    for name, known in FUNCTIONS.items():
        if value == known or type(value) is type(known) is kernels.Beta:
            return ["function", name]
    return ["own", [field, _fingerprint(value)]]


def _encode_label(label: Any) -> Any:
    kind = type(label).__name__
    if kind == "Interval":  # The levels of pandas.cut.
        return ["interval", encode((label.left, label.right, label.closed), {})]
    if kind in ("Timestamp", "Timedelta"):  # They count nanoseconds.
        return [kind.lower(), label.isoformat()]
    for name, (known, write, read) in LABELS.items():
        if isinstance(label, known) and read(write(label)) == label:
            return [name, write(label)]
    raise ValueError(f"A file cannot hold the name or level {label!r}. Convert those to text.")


def array_names(description: Any) -> set[str]:
    if isinstance(description, list) and len(description) == 2 and description[0] == "array":
        return {description[1]}
    parts = description.values() if isinstance(description, dict) else description
    return set().union(*map(array_names, parts)) if isinstance(description, dict | list) else set()


class NeedsCode(ValueError):
    """The file is sound, but a part of the model must be passed again."""


@dataclasses.dataclass
class Decoder:
    arrays: dict[str, np.ndarray]
    own: list[Any]  # The user's kernels and functions.

    def __call__(self, description: Any) -> Any:
        match description:
            case ["array", key]:
                array = self.arrays[key]
                return array.astype(float) if array.dtype.kind == "f" else array
            case ["tuple", items]:
                return tuple(map(self, items))
            case [tag, dict(items)]:  # In version 1, the tag may name a class.
                fields = {key: self(item) for key, item in items.items()}
                return fields if tag == "dict" else {"class": tag} | fields
            case ["function", name]:
                return FUNCTIONS[name]
            case ["periodic", period]:
                return periodic(period)
            case ["higher_order", arguments]:
                return kernels.higher_order(*self(arguments))
            case ["own", [argument, values]]:
                return self._own(argument, values)
            case ["interval" | "timestamp" | "timedelta" as tag, content]:
                return _from_pandas(tag, self(content))
            case [name, text]:
                return LABELS[name][2](text)
        return description

    def _own(self, argument: str, values: list[float]) -> Any:
        for function in self.own:
            if np.allclose(_fingerprint(function), values, 1e-4, 1e-6):
                return function
        cause = "differs from all that were passed" if self.own else "a file cannot hold"
        raise NeedsCode(
            f"The model has a {argument} of your own, which {cause}. "
            f"Pass the same one again: load(path, {argument}=...)."
        )


def _from_pandas(tag: str, content: Any) -> Any:
    import pandas

    if tag != "interval":
        return (pandas.Timestamp if tag == "timestamp" else pandas.Timedelta)(content)
    *ends, closed = content
    if isinstance(ends[0], datetime.timedelta):
        ends = pandas.to_timedelta(ends)
    elif isinstance(ends[0], datetime.datetime):  # Summer time may give the two other offsets.
        ends = pandas.to_datetime(ends, utc=ends[0].tzinfo is not None)
    return pandas.Interval(*ends, closed)
