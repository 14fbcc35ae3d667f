"""Checks the training data and builds a `Sample` from it."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde.data import response, statistics
from jaxcde.data.block import Block
from jaxcde.data.columns import Column, Periodic, as_numbers, describe, is_missing
from jaxcde.data.reading import Frame, as_array, label, read, row_labels
from jaxcde.data.sample import Sample, kish
from jaxcde.engine.arrays import namespace, real, traced, within
from jaxcde.engine.devices import home
from jaxcde.engine.lattice import FEWEST_ROWS, MAX_AXES
from jaxcde.engine.nearby import tiling
from jaxcde.engine.problem import Labels

MAX_COLUMNS = 10_000


class Side(NamedTuple):
    """The covariates or the responses as the user gave them, with their options."""

    data: Any
    argument: str
    kinds: Any = None
    levels: Any = None
    support: Any = None
    varied: bool = False  # Whether a constant column is an error.
    basis: Any = None  # A standardisation to keep, as `Block.basis` gives it.
    incomplete: bool = False  # Whether values may be missing, and levels unseen.
    atoms: Any = None
    censored: Any = None
    infer: bool = False  # Whether to read from the values what is not given.
    warped: bool = False  # Whether it will be smoothed on another scale.


def build_sample(x: Side | None, y: Side, weights: Any, groups: Any, lags: Any) -> Sample:
    """A concrete bad value raises; a traced one clears `valid`."""
    y_frame = read(y.data, y.argument)
    n = y_frame.length
    x_frame = None if x is None else read(x.data, x.argument)
    if x_frame is not None and x_frame.length != n:
        raise ValueError(
            f"x has shape {x_frame.shape} and y has shape {y_frame.shape}. Rows are observations, "
            "and each needs its x and its y. Transpose x if its rows are the covariates."
        )
    if n < 2:
        raise ValueError(f"{y.argument} has {n} row(s). Pass at least 2.")
    by_row = {"weights": weights, "groups": groups, "censored": y.censored}
    check_alignment({"x": x and x.data, y.argument: y.data} | by_row)

    checks: list[Any] = []
    scaled = (
        np.ones(n, real() if n > statistics.MANY_ROWS else float)
        if weights is None
        else read_weights(weights, n, checks)
    )
    live = scaled > 0
    sides: tuple[int, ...] = ()
    censored = read_censoring(y.censored, n, checks, live)
    if censored is not None:
        message = f"censored marks every row, so no value of {y.argument} was seen."
        require(~(live & (censored == 0)).any(), message, checks)
        sides = tuple(side for side in (-1, 1) if traced(censored) or side in censored)
    y = y._replace(censored=censored if sides else None)
    y_block = _block(y, y_frame, scaled, checks)
    x_block = _no_columns(y_block) if x is None else _block(x, x_frame, scaled, checks)
    xp = namespace(x_block, y_block)
    if all(column.levels for column in x_block.columns + y_block.columns):
        copies = np.arange(n)  # Among categories, equal rows are the data.
    else:
        rows = xp.concatenate([x_block.values.T, y_block.values.T]).T
        copies = statistics.copies(rows, live, _cell(x_block) * _cell(y_block))
    together = _groups(groups, lags, live, checks)
    sharding = None if traced(live, x_block, y_block) else home(x and x.data, y.data, weights)
    return Sample(
        x=x_block.replace(
            ties=x_block.ties._replace(resolution=None, rank_resolution=None), numbers=()
        ),
        y=y_block,
        weights=None if weights is None else scaled,
        live=live if sharding is None else jax.device_put(live, sharding),
        size=np.float64(n) if weights is None else kish(scaled),
        groups=together,
        copies=Labels(copies),
        tiles=_tiles(x_block, y_block),
        valid=jnp.stack(checks).all() if checks else np.True_,
        censored=y.censored,
        sides=sides,
    )


def read_block(side: Side, sample: Sample) -> tuple[Block, Any]:
    """One more column for a sample's rows, and whether it is valid."""
    one_per_row(side.data, side.argument, len(sample))
    checks, live = [np.True_], sample.live if traced(sample.live) else np.asarray(sample.live)
    block = _block(side, read(side.data, side.argument), 1.0 * live, checks)
    return block, namespace(checks).stack(checks).all()


def with_response(sample: Sample, y: Side, rows: Any = None) -> Sample:
    """The sample with another y, and only those `rows` live."""
    checks, fields = [sample.valid], {}
    weights = sample.row_weights
    if rows is not None:
        weights = weights * rows
        fields = {"weights": weights, "live": sample.live & rows, "size": kish(weights)}
    block = _block(y, read(y.data, y.argument), weights, checks)
    valid = namespace(checks).stack(checks).all()
    return sample.replace(y=block, tiles=_tiles(sample.x, block), valid=valid, **fields)


def read_censoring(data: Any, n: int, checks: list[Any], live: Any = True) -> Any:
    if data is None:
        return None
    flags = as_numbers(one_per_row(data, "censored", n), "censored")
    good = (flags == 0) | (abs(flags) == 1)
    require(
        (~good & live).sum(),
        "censored holds {count} value(s) other than 0 (y was seen), 1 (the truth is at least y) "
        "and -1 (it is at most y).",
        checks,
    )
    return namespace(flags, live).where(good & live, flags, 0).astype("int8")


def _tiles(*blocks: Block) -> Any:
    smooth = [b.values[:, k] for b in blocks for k, c in enumerate(b.columns) if not c.levels]
    if not 0 < len(smooth) <= MAX_AXES or len(smooth[0]) <= FEWEST_ROWS:
        return None
    return tiling(namespace(smooth).stack(smooth).T)


def _cell(block: Block) -> Any:
    levels = np.array([max(len(column.levels), 1) for column in block.columns])
    gap = block.ties.gap
    return (namespace(gap).where((gap > 0) & (gap < 1), gap, 1) / levels).prod()


def require(count: Any, message: str, checks: list[Any]) -> None:
    """Raise `message` if `count` is not zero, or if it is traced note it in `checks`."""
    if traced(count):
        checks.append(count == 0)
    elif count:
        raise ValueError(message.replace("{count}", f"{int(count):,}"))


def check_alignment(inputs: dict[str, Any]) -> None:
    indexed = [(name, row_labels(data)) for name, data in inputs.items()]
    indexed = [(name, index) for name, index in indexed if index is not None]
    for (name, index), (other_name, other) in zip(indexed, indexed[1:], strict=False):  # noqa: RUF007
        if not index.equals(other) and set(index) == set(other):
            raise ValueError(
                f"{name} and {other_name} have the same index in different orders, and rows pair "
                f"by position. Align them first, as with {other_name}.loc[{name}.index]."
            )


def one_per_row(data: Any, argument: str, n: int) -> Any:
    frame = read(data, argument)
    if len(frame.values) != 1 or frame.length != n:
        raise ValueError(f"{argument} has shape {frame.shape}. Pass one for each row: ({n},).")
    return frame.values[0]


def read_weights(data: Any, n: int, checks: list[Any], fewest: int = 2) -> Any:
    weights = as_numbers(one_per_row(data, "weights", n), "weights")
    xp = namespace(weights)
    good = xp.isfinite(weights) & (weights >= 0)
    message = "weights holds {count} negative, missing or infinite value(s). Pass 0 to drop a row."
    require((~good).sum(), message, checks)
    few = (weights > 0).sum() < fewest
    require(few, f"weights leaves fewer than {fewest} rows. Give more a positive weight.", checks)
    weights = xp.where(good.all() & ~few, weights, 1)
    weights = weights / weights.max()
    return weights if traced(weights) else np.where(weights < np.finfo(real()).tiny, 0, weights)


def _groups(groups: Any, lags: Any, live: Any, checks: list[Any]) -> Labels | None:
    if lags is not None:
        if groups is not None or not isinstance(lags, numbers.Integral) or lags < 0:
            raise ValueError("lags must be a whole number of rows, and excludes groups. Pass one.")
        message = f"lags={lags} leaves some row with no others. Pass fewer lags or more rows."
        require(live.sum() <= 2 * int(lags) + 1, message, checks)
        return Labels(namespace(live).maximum(live.cumsum() - 1, 0), int(lags))
    if groups is None:
        return None
    values = one_per_row(groups, "groups", len(live))
    absent = ~jnp.isfinite(values) if traced(values) else is_missing(values)
    require((absent & live).sum(), "groups holds {count} missing value(s). Fill them in.", checks)
    if traced(values):
        codes = jnp.unique(values, return_inverse=True, size=len(live))[1]
    else:
        seen: dict[Any, int] = {}
        names = np.where(absent, np.array(None), np.ma.getdata(values).astype(object)).tolist()
        codes = np.array([seen.setdefault(name, len(seen)) for name in names])
    xp = namespace(codes, live)
    size = {"length": len(live)} if xp is jnp else {"minlength": len(live)}
    used = xp.bincount(codes, 1.0 * live, **size) > 0
    require(used.sum() < 2, "groups has one group only, so none can be left out.", checks)
    return Labels(xp.maximum(used.cumsum() - 1, 0)[codes])


def per_column(option: Any, found: Sequence[Column], name: str, whole: bool) -> list[Any]:
    """An option for each column, from one for all, a list, or a dictionary by name or position."""
    if option is None or whole:
        return [option] * len(found)
    if isinstance(option, Mapping):
        keys = [k if column.name is None else column.name for k, column in enumerate(found)]
        if unknown := [key for key in option if key not in keys]:
            raise ValueError(f"{name} names {unknown}, but the columns are {keys}.")
        return [option.get(key) for key in keys]
    if len(option) != len(found):
        raise ValueError(f"{name} has {len(option)} entries for {len(found)} column(s).")
    return list(option)


def _columns(side: Side, frame: Frame, live: Any) -> list[Column]:
    found, levels = frame.found, side.levels
    names = ("y_kind", "y_levels") if side.argument == "y" else ("kinds", "levels")
    kinds = per_column(side.kinds, found, names[0], isinstance(side.kinds, str | Periodic))
    # With one column, a list of several entries can only be its levels.
    whole = isinstance(levels, numbers.Integral) or (
        len(found) == 1 and not isinstance(levels, Mapping | None) and len(levels) > 1
    )
    levels = per_column(levels, found, names[1], whole)
    plain = not isinstance(frame.values, list) and frame.values.dtype.kind in "biuf"
    if plain and side.kinds is None and side.levels is None:
        return list(found)
    return [
        describe(*column, live, label(side.argument, found, k), side.incomplete)
        for k, column in enumerate(zip(found, frame.values, kinds, levels))
    ]


def _support(side: Side, columns: Sequence[Column]) -> Any:
    if side.support is None:
        return None
    usage = f"support must be (low, high), each None, a number or {len(columns)} of them."
    if not hasattr(side.support, "__len__") or len(side.support) != 2:
        raise ValueError(usage)
    ends = []
    for end, default in zip(side.support, (-np.inf, np.inf)):
        end = read(default if end is None else end, "support", [Column()]).values[0]
        if len(end) not in (1, len(columns)):
            raise ValueError(usage)
        end = as_numbers(end, "support")
        free = np.array([column.continuous for column in columns])
        ends.append(namespace(end).where(free, end, default))
    return namespace(ends).stack(ends)


def _block(side: Side, frame: Any, scaled: Any, checks: list[Any]) -> Block:
    if not 0 < len(frame.values) <= MAX_COLUMNS:
        raise ValueError(
            f"{side.argument} has shape {frame.shape}. It needs from 1 to {MAX_COLUMNS:,} columns."
        )
    live = scaled > 0
    known = True if traced(live) else live
    columns = _columns(side, frame, known)
    if counts := [column.kind for column in columns] == ["count"] and side.varied:
        columns = [Column(columns[0].name)]
    scalar = [column.continuous for column in columns] == [True]
    special = side.atoms is not None and np.size(side.atoms), side.censored is not None
    if any(column.kind == "count" for column in columns) or (any(special) and not scalar):
        raise ValueError(
            f"Counts, atoms and censoring need one numeric response, which {side.argument} is not. "
            "Among covariates, a count is 'continuous' or 'ordered'."
        )
    matrix = frame.encode(columns, side.argument, False if traced(live) else live)
    if not traced(matrix):  # All that follows is by column.
        matrix = np.asfortranarray(matrix)
    support = _support(side, columns)

    def require_none(flags: Any, message: str) -> None:
        counts = flags.sum(0) if traced(flags) or flags.any() else flags[0]
        k = 0 if traced(counts) else int((counts > 0).argmax())
        count = counts.sum() if traced(counts) else counts[k]
        require(count, f"{label(side.argument, columns, k)} {message}", checks)

    xp = namespace(matrix, live)
    rows, absent = live[:, None], None
    if side.incomplete:
        absent = namespace(matrix).isnan(matrix)
        matrix, absent = _filled(matrix, absent, live), absent & rows
    finite = namespace(matrix).isfinite(matrix)
    cure = "Drop those rows, fill them in, or give them weight 0."
    bad = "infinite" if side.incomplete else "missing or infinite"
    require_none(~finite & rows, f"holds {{count}} {bad} value(s). {cure}")
    counted = True if not traced(rows) and rows.all() else rows
    low = xp.min(matrix, 0, where=counted, initial=np.inf, keepdims=True)
    high = xp.max(matrix, 0, where=counted, initial=-np.inf, keepdims=True)
    if side.varied:
        require_none(low == high, "is constant, so it has no density. Pass one that varies.")
    if support is not None:
        require(~(support[0] < support[1]).all(), "support needs low < high.", checks)
        # A float32 value may lie a rounding error beyond the float64 bound that it equals.
        slack = 0 if traced(matrix) else 1e-7 * abs(matrix) * (matrix == matrix.astype(np.float32))
        outside = (matrix + slack < support[0]) | (matrix - slack > support[1])
        require_none(
            outside & rows,
            "holds {count} value(s) outside `support`, which for a beta kernel is (0, 1) unless "
            "given. Widen it or drop those rows.",
        )
        matrix = within(matrix, *support)
    size, limits = xp.maximum(-low, high), np.finfo(real())
    unheld = (size > limits.max / 100) | ((size > 0) & (size < limits.tiny * 1e4))
    require_none(unheld, f"is out of the range of {real()}. Rescale it, or enable x64.")
    if scalar and side.varied:
        return _response(side, matrix, columns, scaled, support, counts, checks)
    return Block.of(matrix, columns, scaled, support, side.basis).replace(absent=absent)


def _response(
    side: Side, y: Any, columns: Any, scaled: Any, support: Any, counts: bool, checks: list[Any]
) -> Block:
    """One numeric response, whose values are finite and within the support."""
    live, basis, censored, atoms = scaled > 0, side.basis, side.censored, side.atoms
    concrete = not traced(y, live, censored, support, atoms)
    if atoms is not None:
        atoms = as_numbers(as_array(atoms, "atoms"), "atoms").ravel()
    if side.infer and concrete:
        flags = np.zeros(live.sum()) if censored is None else censored[live]
        given = response.Nature(counts, atoms, support)
        counts, atoms, support = response.inferred(y[live, 0], flags, given, side.kinds is not None)
        atoms = np.asarray(atoms, float)
    xp, atoms = namespace(y, live, atoms, support), np.zeros(0) if atoms is None else atoms
    low, high = (-np.inf, np.inf) if support is None else support[:, 0]
    if counts:
        basis, values = {"centre": np.zeros(1), "scale": np.ones(1)}, xp.append(y[:, 0], atoms)
        whole = (values >= 0) & (values < response.MAX_COUNT) & (values == xp.round(values))
        require(
            (~whole & xp.append(live, atoms == atoms)).sum(),
            f"{side.argument} holds {{count}} value(s) that are not whole numbers from 0 to "
            f"{response.MAX_COUNT - 1:,}, as counts and their atoms must be. Pass "
            "y_kind='continuous'.",
            checks,
        )
    elif basis is None and concrete and (side.infer or side.warped):
        unit = response.wide_unit(y[live, 0])
        basis = unit and {"centre": np.zeros(1), "scale": np.array([unit])}
    block = Block.of(y, columns, scaled, support, basis).replace(counts=counts)
    if len(atoms):
        atoms = xp.sort(atoms)
        sound = xp.isfinite(atoms).all() & (xp.diff(atoms) > 0).all()
        message = "atoms must be finite, distinct and within `support`."
        require(~(sound & (atoms[0] >= low) & (atoms[-1] <= high)), message, checks)
        block = block.with_atoms(atoms, y)
    if censored is None:
        return block
    reach = censored[:, None] * (atoms - xp.where(live[:, None], y, 0))
    require(
        ((censored[:, None] != 0) & (reach >= 0)).any(1).sum(),
        "{count} censored row(s) may or may not lie at one of the atoms. Leave that atom out.",
        checks,
    )
    return block.replace(ends=response.follow_up(block.values[:, 0], live, censored, counts))


def _filled(matrix: Any, absent: Any, live: Any) -> Any:
    if not traced(matrix) and not absent.any():
        return matrix
    middle = statistics.map_columns(statistics.median, matrix, live)
    return namespace(matrix, live).where(absent, middle, matrix)


def _no_columns(like: Block) -> Block:
    empty = statistics.Ties(*(np.zeros((*part.shape[:-1], 0)) for part in like.ties))
    vector, pair = np.zeros(0), np.zeros((2, 0))
    values = np.zeros((len(like.values), 0))
    return Block(values, vector, vector, vector, pair, pair, pair, empty, (), (), (), False)
