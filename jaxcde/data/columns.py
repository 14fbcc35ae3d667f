"""What kind of thing a column holds, and its values as numbers."""

import collections
import dataclasses
import datetime
import math
import numbers
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcde.data import text
from jaxcde.engine.arrays import epsilon, real, traced

KINDS = "continuous", "ordered", "unordered", "count"
MAX_LEVELS = 10_000
LISTED = 20  # The most levels that a message shows.
UNSEEN = -1.0  # The position of a level that training did not hold.


@dataclasses.dataclass(frozen=True)
class Periodic:
    period: float


def periodic(period: float) -> Periodic:
    """The kind of a column that repeats: `periodic(24)` for hours, `periodic(360)` for degrees."""
    if not isinstance(period, numbers.Real) or not 0 < period < math.inf:
        raise ValueError(f"period must be a positive number, not {period!r}.")
    return Periodic(float(period))


@dataclasses.dataclass(frozen=True)
class Column:
    name: Any = None
    kind: str | Periodic = "continuous"
    levels: Sequence = ()
    open: bool = False  # Whether other levels are to be expected, since some occurred only once.
    flat: bool = dataclasses.field(default=False, compare=False)  # If it came alone, as shape (n,).
    dated: bool = dataclasses.field(default=False, compare=False)  # If it is days since 1970.

    @property
    def continuous(self) -> bool:
        return self.kind == "continuous"

    @property
    def period(self) -> float | None:
        return self.kind.period if isinstance(self.kind, Periodic) else None

    @property
    def numeric(self) -> bool:
        return all(isinstance(level, numbers.Real) for level in self.levels)

    @property
    def held(self) -> bool:
        """Whether an array can hold its levels. Text and long codes are answered as labels."""
        return self.numeric and all(
            abs(level) <= 2 / epsilon() or float(real().type(level)) == level
            for level in self.levels
        )

    def encode(self, values: Any, where: str, checked: Any = True) -> Any:
        """Floats, with a level as its position and a missing value as NaN.

        Unless the column is `open`, an unknown level is an error in the `checked` rows if it is
        concrete, and NaN otherwise.
        """
        if not self.levels:
            values = as_numbers(values, where)
            with np.errstate(invalid="ignore"):
                return values % self.period if self.period else values
        # Levels past the limit were missing in training, and new ones resemble those.
        other = UNSEEN if self.open and len(self.levels) < MAX_LEVELS else np.nan
        if traced(values):  # Text cannot be traced, so it comes as positions.
            known = self.levels if self.numeric else range(len(self.levels))
            match = values[..., None] == jnp.asarray(known)
            unmatched = jnp.where(jnp.isnan(values), jnp.nan, other)
            return jnp.where(match.any(-1), match.argmax(-1), unmatched)
        values, absent = np.ma.getdata(values), is_missing(values)
        levels = self.levels
        if values.dtype.kind == "f" and self.numeric:  # 0.1 in float32 is still the level 0.1.
            levels = tuple(np.asarray(levels, values.dtype).tolist())
        position = {level: k for k, level in enumerate(levels)}
        codes = np.full(values.shape, np.nan)
        codes[~absent] = [position.get(label, other) for label in values[~absent].tolist()]
        unknown = np.isnan(codes) & ~absent & checked
        if unknown.any() and not self.open:
            more = len(self.levels) - LISTED
            listed = f"{list(self.levels[:LISTED])}" + f" and {more:,} more" * (more > 0)
            raise ValueError(
                f"{where} holds the unknown level {values[unknown].tolist()[0]!r}. Its levels are "
                f"{listed}; declare any others with `levels` or `y_levels`."
            )
        return codes


def is_missing(values: np.ndarray) -> np.ndarray:
    data = np.ma.getdata(values)
    if data.dtype.kind == "O":  # Comparing pandas' NA gives NA, so ask for a plain True.
        absent = [v is None or not ((v == v) is True or (v == v) is np.True_) for v in data.flat]
        return np.ma.getmaskarray(values) | np.array(absent, bool).reshape(data.shape)
    return (
        np.ma.getmaskarray(values)
        | (np.isinf(data) if data.dtype.kind == "f" else False)
        | (data != data)
    )


def is_text(values: Any) -> bool:
    if values.dtype.kind == "O":
        return any(isinstance(value, str | bytes) for value in values.flat)
    return values.dtype.kind in "UST"


def as_numbers(values: Any, where: str) -> Any:
    """float64 on the host, with NaN for what is missing. Dates and durations are in days."""
    if is_text(values) and text.are_dates(_present(values)):
        values = _dates(values, where)
    if values.dtype.kind == "c" or is_text(values):
        found = "complex numbers" if values.dtype.kind == "c" else "text"
        raise ValueError(f"{where} holds {found} where real numbers are needed. Convert it first.")
    if traced(values):
        return values.astype(float)
    absent, data = np.ma.getmaskarray(values), np.ma.getdata(values)
    if data.dtype.kind == "O":
        absent = is_missing(values)
        data = np.where(absent, np.array(None), data)
        if any(isinstance(value, datetime.date | np.datetime64) for value in data.flat):
            data = np.vectorize(_in_utc, otypes=["datetime64[us]"])(data)
        elif any(isinstance(value, datetime.timedelta) for value in data.flat):
            data = data.astype("timedelta64[us]")
    if data.dtype.kind in "Mm":
        data = (data - np.datetime64(0, "D") if data.dtype.kind == "M" else data) / _DAY
    try:
        data = data.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where} holds values that are not numbers: {error}") from error
    return np.where(absent, np.nan, data) if absent.any() else data


_DAY = np.timedelta64(1, "D")


def _present(values: Any, live: Any = True) -> list[Any]:
    return np.ma.getdata(values)[~is_missing(values) & live].tolist()


def _dates(values: Any, where: str) -> np.ndarray:
    moments = np.full(values.shape, np.datetime64("NaT", "us"))
    try:
        parsed = map(datetime.datetime.fromisoformat, _present(values))
        moments[~is_missing(values)] = list(map(_in_utc, parsed))
    except ValueError as error:
        raise ValueError(f"{where} holds text that is no real date: {error}") from error
    return moments


def _in_utc(moment: Any) -> np.datetime64:
    if getattr(moment, "tzinfo", None):
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(moment, "us")


def _holds_dates(values: Any) -> bool:
    if values.dtype.kind not in "OU":
        return values.dtype.kind == "M"
    first = _present(values)[:1]
    return any(isinstance(v, datetime.date | np.datetime64) or text.are_dates([v]) for v in first)


def _implied_kind(values: Any, live: Any, where: str) -> str:
    if not is_text(values) or text.are_dates(_present(values)):
        return "continuous"
    counts = collections.Counter(_present(values, live))
    text.check_category(counts, where)
    text.check_spelling(counts, where)
    return "unordered"


def describe(
    found: Column, values: Any, kind: Any, levels: Any, live: Any, where: str, may_open: bool
) -> Column:
    """Settle a column from what its dtype says (`found`), the user's options and its values."""
    if kind is None and found.continuous:
        kind = "unordered" if levels is not None else _implied_kind(values, live, where)
    kind = found.kind if kind is None else kind
    if not isinstance(kind, Periodic) and kind not in KINDS:
        raise ValueError(
            f"The kind of {where} is {kind!r}. In `kinds` and `y_kind`, pass 'continuous', "
            "'ordered', 'unordered', periodic(period), or for one response 'count'."
        )
    if kind not in ("ordered", "unordered"):
        return Column(found.name, kind, dated=found.dated or _holds_dates(values))
    counts = collections.Counter([] if traced(values) else _present(values, live))
    if isinstance(levels, numbers.Integral):
        levels = range(int(levels))
    if levels is None and (found.kind == "ordered" or kind == "unordered"):
        levels = found.levels or None
    if levels is None:
        if traced(values) or (kind == "ordered" and is_text(values)):
            cause = "it is traced" if traced(values) else "text has no order of its own"
            raise ValueError(f"List the levels of {where} in `levels` or `y_levels`: {cause}.")
        levels = sorted(counts, key=lambda label: (isinstance(label, str), label))
    levels = tuple(np.array(list(levels), object).tolist())
    levels = tuple(level.item() if isinstance(level, np.generic) else level for level in levels)
    if may_open and not levels:  # All of it is missing.
        return Column(found.name)
    crowded = may_open and len(levels) > MAX_LEVELS and kind == "unordered"
    if crowded:
        levels = tuple(sorted(levels, key=lambda level: -counts[level])[:MAX_LEVELS])
    if not 0 < len(set(levels)) == len(levels) <= MAX_LEVELS:
        raise ValueError(
            f"{where} has {len(levels):,} levels, {len(set(levels)):,} of them distinct. It needs "
            f"from 1 to {MAX_LEVELS:,}, with none listed twice. Drop it if it is an identifier."
        )
    rare = found.open or crowded or 1 in counts.values()
    return Column(found.name, kind, levels, may_open and rare)
