"""Arrays, lists, dictionaries, frames and series, in one form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde.data.columns import Column, as_numbers
from jaxcde.engine.arrays import namespace, traced
from jaxcde.engine.devices import replicated


class Frame(NamedTuple):
    """Columns of one length. They are the rows of one array, unless their dtypes differ."""

    values: Any
    found: Sequence[Column]  # What each column's name and dtype say.
    shape: tuple[int, ...]  # As the user gave it.

    @property
    def length(self) -> int:
        return len(self.values[0]) if len(self.values) else self.shape[0]

    def encode(self, columns: Sequence[Column], argument: str, checked: Any = True) -> Any:
        """The (rows, columns) matrix of numbers."""
        if not isinstance(self.values, list) and all(column.continuous for column in columns):
            return as_numbers(self.values.T, argument)
        parts = [
            column.encode(values, label(argument, columns, k), checked)
            for k, (column, values) in enumerate(zip(columns, self.values))
        ]
        return namespace(parts).stack(parts, 1)


def label(argument: str, columns: Sequence[Column], k: int) -> str:
    """How messages name a column."""
    if columns[k].name is not None:
        return f"column {columns[k].name!r} of {argument}"
    return argument if len(columns) == 1 else f"column {k} of {argument}"


def read(data: Any, argument: str, expected: Sequence[Column] | None = None) -> Frame:
    """Training data, or with `expected` a query, whose columns are then matched to those."""
    if data is None:
        raise ValueError(f"{argument} is missing. Pass an array, a series or a frame.")
    if isinstance(data, Frame):
        return data
    names = [column.name for column in expected or ()]
    wanted = names if names and None not in names else None
    if isinstance(data, Mapping):
        chosen = _match(list(data), wanted, argument)
        frame = _named({name: _vector(data[name], argument) for name in chosen}, argument)
    elif isinstance(data, np.ndarray | jax.Array | list | tuple | range) or np.isscalar(data):
        frame = _from_array(as_array(data, argument), argument, expected)
    else:
        frame = _from_frame(data, argument, expected, wanted)
    if expected is not None and len(frame.values) != len(expected):
        d = len(expected)
        raise ValueError(
            f"{argument} has shape {frame.shape}, but the model has {d} column(s) there. Rows are "
            f"observations: pass shape (m, {d}), or {(d,) if d > 1 else ()} for one point."
        )
    return frame


def row_labels(data: Any) -> Any:
    """The index of a pandas frame or series, else None."""
    pandas = type(data).__module__.partition(".")[0] == "pandas"
    return data.index if pandas and hasattr(data, "iloc") else None


def as_array(data: Any, argument: str) -> Any:
    if isinstance(data, np.ma.MaskedArray):
        return data
    data = replicated(data)
    try:
        array = np.asarray(data)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {argument} differ in length: {error}") from error
    if array.dtype.names:
        raise ValueError(f"{argument} is a record array. Pass a dictionary of its fields.")
    mixed = array.dtype.kind == "U" and not isinstance(data, np.ndarray)
    return np.asarray(data, object) if mixed else array  # Numbers beside text stay numbers.


def _from_array(array: Any, argument: str, expected: Sequence[Column] | None) -> Frame:
    if array.ndim > 2 or (array.ndim == 0 and expected is None):
        raise ValueError(f"{argument} has shape {array.shape}. Pass shape (n,) or (n, columns).")
    if array.ndim == 1 and expected is not None and len(expected) > 1:
        values = array[:, None]
    else:
        values = array.T if array.ndim == 2 else array.reshape(1, array.size)
    return Frame(values, [Column()] * len(values), array.shape)


def _vector(data: Any, argument: str) -> tuple[Any, Column]:
    frame = read(np.array(None) if data is None else data, argument, [Column()])
    return frame.values[0] if frame.shape else frame.values[0].reshape(()), frame.found[0]


def _named(columns: dict[Any, tuple[Any, Column]], argument: str) -> Frame:
    shapes = {values.shape for values, _ in columns.values()} - {()}
    if len(shapes) > 1 or not columns:
        raise ValueError(f"{argument} needs columns of one length, not {sorted(shapes)}.")
    rows = shapes.pop() if shapes else ()
    values = [
        (jnp if traced(v) else np.ma).resize(v, rows or (1,)) if v.ndim == 0 else v
        for v, _ in columns.values()
    ]
    found = [Column(name, column.kind, column.levels) for name, (_, column) in columns.items()]
    return Frame(values, found, rows + (len(values),) * (len(values) > 1 or bool(rows)))


def _match(present: list[Any], wanted: list[Any] | None, argument: str) -> list[Any]:
    absent = [name for name in wanted or () if name not in present]
    if absent:
        raise ValueError(f"{argument} lacks the column(s) {absent}. It has {present}.")
    return wanted or present


def _from_frame(
    data: Any, argument: str, expected: Sequence[Column] | None, wanted: list[Any] | None
) -> Frame:
    import narwhals as nw

    data = _readable(data)
    try:
        native = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} has two columns of one name. Rename one.") from error
    if isinstance(native, nw.LazyFrame):
        raise ValueError(f"{argument} is a lazy frame. Collect it first.")
    if isinstance(native, nw.DataFrame):
        chosen = _match(native.columns, wanted, argument)
        return _named({name: _series(native.get_column(name)) for name in chosen}, argument)
    if not isinstance(native, nw.Series):
        return _from_array(as_array(data, argument), argument, expected)
    if wanted and len(wanted) > 1 and row_labels(data) is not None:  # One row of a frame.
        return read(data.to_dict(), argument, expected)
    values, column = _series(native)
    frame = _from_array(values, argument, expected)
    name = None if native.name == "" else native.name
    return frame._replace(found=[Column(name, column.kind, column.levels)] * len(frame.values))


def _readable(data: Any) -> Any:
    """What narwhals would pass over, as the series or the table that it amounts to."""
    import narwhals as nw

    pd, pa = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pd and isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data)
    if pa and isinstance(data, pa.Array):
        return pa.chunked_array([data])
    return pa.table(data) if pa and isinstance(data, pa.RecordBatch) else data


def _series(series: Any) -> tuple[np.ndarray, Column]:
    import narwhals as nw

    dtype = series.dtype
    if series.implementation.is_pandas_like() and "dictionary" in str(series.to_native().dtype):
        return _series(nw.from_native(_readable(series.to_arrow()), series_only=True))
    if dtype.is_numeric() and not dtype.is_integer():
        return series.cast(
            nw.Float64
        ).to_numpy() if dtype.is_decimal() else series.to_numpy(), Column()
    if dtype.is_numeric():  # Beside a gap, whole numbers would turn to floats and lose digits.
        gaps = series.is_null().to_numpy()
        numbers = series.fill_null(0).to_numpy() if gaps.any() else series.to_numpy()
        return np.ma.array(numbers, mask=gaps) if gaps.any() else numbers, Column()
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Duration):
        return series.to_numpy(), Column()
    values = np.fromiter(series.to_list(), object, len(series))
    if dtype == nw.Enum:
        return values, Column(None, "ordered", tuple(dtype.categories))
    if dtype == nw.Categorical and series.implementation.is_pandas_like():
        declared = series.to_native().cat
        kind = "ordered" if declared.ordered else "unordered"
        return values, Column(None, kind, tuple(declared.categories.tolist()))
    if dtype == nw.Categorical and nw.is_ordered_categorical(series):  # An Arrow dictionary.
        dictionary = series.to_arrow().dictionary
        return values, Column(None, "ordered", tuple(dictionary.to_pylist()))
    labelled = dtype in (nw.Categorical, nw.Boolean)
    return values, Column(None, "unordered" if labelled else "continuous")
