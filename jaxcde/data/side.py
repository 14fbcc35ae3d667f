"""Checks the covariates or the responses, with their options, and makes a `Block` of them."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcde.data import response, statistics
from jaxcde.data.arguments import per_column, require
from jaxcde.data.block import Block
from jaxcde.data.columns import Column, Periodic, as_numbers, describe
from jaxcde.data.reading import Frame, as_array, label, read
from jaxcde.data.standardising import standardised
from jaxcde.engine.arrays import namespace, real, traced, within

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
    apart: bool = False  # Whether each of several columns is read as one response would be.
    any_scale: bool = False  # Whether no answer depends on its standardisation.


def _kinds_and_levels(side: Side, found: Sequence[Column]) -> tuple[list[Any], list[Any]]:
    levels = side.levels
    names = ("y_kind", "y_levels") if side.argument.endswith("y") else ("kinds", "levels")
    kinds = per_column(side.kinds, found, names[0], isinstance(side.kinds, str | Periodic))
    # With one column, a list of several entries can only be its levels.
    whole = isinstance(levels, numbers.Integral) or (
        len(found) == 1 and not isinstance(levels, Mapping | None) and len(levels) > 1
    )
    return kinds, per_column(levels, found, names[1], whole)


def each_column(side: Side, frame: Frame) -> list[Side]:
    """A side for each column of a vector."""
    if side.censored is not None:
        raise ValueError("censored needs one numeric response, and y has several columns.")
    found, support = frame.found, _support(side, [Column()] * len(frame.found))
    listed = isinstance(side.atoms, Mapping) or np.iterable(side.atoms)
    if side.atoms is not None and not listed:
        raise ValueError("atoms must say which column has them: pass a dictionary or a list.")
    atoms = per_column(side.atoms, found, "atoms", listed and not len(side.atoms))
    bases = side.basis if isinstance(side.basis, Sequence) else [None] * len(found)
    return [
        side._replace(
            data=Frame([frame.values[k]], [column], (frame.length,)),
            argument=side.argument if column.name is not None else f"column {k} of {side.argument}",
            kinds=kind,
            levels=levels,
            support=None if support is None else tuple(support[:, k]),
            basis=bases[k],
            atoms=atoms[k],
        )
        for k, (column, kind, levels) in enumerate(zip(found, *_kinds_and_levels(side, found)))
    ]


def _columns(side: Side, frame: Frame, live: Any) -> list[Column]:
    found, (kinds, levels) = frame.found, _kinds_and_levels(side, frame.found)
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
        if isinstance(end, list | tuple):
            end = [default if each is None else each for each in end]
        end = read(default if end is None else end, "support", [Column()]).values[0]
        if len(end) not in (1, len(columns)):
            raise ValueError(usage)
        end = as_numbers(end, "support")
        free = np.array([column.continuous for column in columns])
        ends.append(namespace(end).where(free, end, default))
    return namespace(ends).stack(ends)


def block_of(side: Side, frame: Any, scaled: Any, checks: list[Any]) -> Block:
    if not 0 < len(frame.values) <= MAX_COLUMNS:
        raise ValueError(
            f"{side.argument} has shape {frame.shape}. It needs from 1 to {MAX_COLUMNS:,} columns."
        )
    if side.apart and len(frame.values) > 1:
        sides = each_column(side, frame)
        return Block.joined([block_of(each, each.data, scaled, checks) for each in sides])
    live = scaled > 0
    known = True if traced(live) else live
    columns = _columns(side, frame, known)
    if counts := [column.kind for column in columns] == ["count"] and side.varied:
        columns = [Column(columns[0].name)]
    if len(frame.shape) == 1 or frame.found[0].flat:
        columns = [dataclasses.replace(column, flat=True) for column in columns]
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
    counted = True if not traced(rows) and rows.all() else rows
    low = xp.min(matrix, 0, where=counted, initial=np.inf, keepdims=True)
    high = xp.max(matrix, 0, where=counted, initial=-np.inf, keepdims=True)
    if traced(low) or not np.isfinite([low, high]).all():
        cure = "Drop those rows, fill them in, or give them weight 0."
        bad = "infinite" if side.incomplete else "missing or infinite"
        require_none(~xp.isfinite(matrix) & rows, f"holds {{count}} {bad} value(s). {cure}")
    if side.varied:
        require_none(low == high, "is constant, so it has no density. Pass one that varies.")
    if support is not None:
        require(~(support[0] < support[1]).all(), "support needs low < high.", checks)
        # A float32 value may lie a rounding error beyond the float64 bound that it equals.
        slack = 0 if traced(matrix) else 1e-7 * abs(matrix) * (matrix == matrix.astype(np.float32))
        outside = (matrix + slack < support[0]) | (matrix - slack > support[1])
        ends = "" if traced(support) else f", {np.squeeze(np.asarray(support)).tolist()}"
        message = f"holds {{count}} value(s) outside `support`{ends}. Widen it or drop those rows."
        require_none(outside & rows, message)
        matrix = within(matrix, *support)
    size, limits = xp.maximum(-low, high), np.finfo(real())
    unheld = (size > limits.max / 100) | ((size > 0) & (size < limits.tiny * 1e4))
    require_none(unheld, f"is out of the range of {real()}. Rescale it, or enable x64.")
    if scalar and side.varied:
        return _response(side, matrix, columns, scaled, support, counts, checks)
    return standardised(matrix, columns, scaled, support, side.basis, side.any_scale).replace(
        absent=absent
    )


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
    block = standardised(y, columns, scaled, support, basis, side.any_scale).replace(counts=counts)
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
