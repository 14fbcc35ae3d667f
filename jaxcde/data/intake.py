"""Checks the training data and builds a `Sample` from it."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde.data import statistics
from jaxcde.data.arguments import one_per_row, read_weights, require
from jaxcde.data.block import Block
from jaxcde.data.columns import as_numbers, is_missing
from jaxcde.data.reading import read, row_labels
from jaxcde.data.sample import Sample, kish
from jaxcde.data.side import Side, block_of
from jaxcde.data.standardising import with_ties
from jaxcde.engine.arrays import namespace, real, to_host, traced
from jaxcde.engine.devices import home
from jaxcde.engine.lattice import FEWEST_ROWS, MAX_AXES
from jaxcde.engine.nearby import tiling
from jaxcde.engine.problem import Labels


def bare_sample(x: Side | None, y: Side, weights: Any, groups: Any, lags: Any) -> Sample:
    """Before it is `surveyed`. A concrete bad value raises; a traced one clears `valid`."""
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
    y_block = block_of(y, y_frame, scaled, checks)
    x_block = _no_columns(y_block) if x is None else block_of(x, x_frame, scaled, checks)
    together = _groups(groups, lags, live, checks)
    sharding = None if traced(live, x_block, y_block) else home(x and x.data, y.data, weights)
    return Sample(
        x=x_block.replace(numbers=()),
        y=y_block,
        weights=None if weights is None else scaled,
        live=live if sharding is None else jax.device_put(live, sharding),
        size=np.float64(n) if weights is None else kish(scaled),
        groups=together,
        copies=None,
        tiles=None,
        valid=jnp.stack(checks).all() if checks else np.True_,
        censored=y.censored,
        sides=sides,
    )


def surveyed(sample: Sample) -> Sample:
    """With its ties, copies and tiles. They take several sorts, and a loss needs them."""
    live = to_host(sample.live)
    x, y = with_ties(sample.x, live), with_ties(sample.y, live)
    if all(column.levels for column in x.columns + y.columns):
        copies = np.arange(len(live))  # Among categories, equal rows are the data.
    else:
        rows = namespace(x, y).concatenate([x.values.T, y.values.T]).T
        copies = statistics.copies(rows, live, _cell(x) * _cell(y))
    x = x.replace(ties=x.ties._replace(resolution=None, rank_resolution=None))
    return sample.replace(x=x, y=y, copies=Labels(copies), tiles=_tiles(x, y))


def read_block(side: Side, sample: Sample) -> tuple[Block, Any]:
    """One more column for a sample's rows, and whether it is valid."""
    one_per_row(side.data, side.argument, len(sample))
    checks, live = [np.True_], sample.live if traced(sample.live) else np.asarray(sample.live)
    block = block_of(side, read(side.data, side.argument), 1.0 * live, checks)
    return with_ties(block, live), namespace(checks).stack(checks).all()


def with_response(sample: Sample, y: Side, rows: Any = None) -> Sample:
    """The sample with another y, and only those `rows` live."""
    checks, fields = [sample.valid], {}
    weights = sample.row_weights
    if rows is not None:
        weights = weights * rows
        fields = {"weights": weights, "live": sample.live & rows, "size": kish(weights)}
    block = with_ties(block_of(y, read(y.data, y.argument), weights, checks), weights > 0)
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


def check_alignment(inputs: dict[str, Any]) -> None:
    indexed = [(name, row_labels(data)) for name, data in inputs.items()]
    indexed = [(name, index) for name, index in indexed if index is not None]
    for (name, index), (other_name, other) in zip(indexed, indexed[1:], strict=False):  # noqa: RUF007
        if not index.equals(other) and set(index) == set(other):
            raise ValueError(
                f"{name} and {other_name} have the same index in different orders, and rows pair "
                f"by position. Align them first, as with {other_name}.loc[{name}.index]."
            )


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


def _no_columns(like: Block) -> Block:
    empty = statistics.Ties(np.zeros(0), np.zeros(0), None, None)
    vector, pair = np.zeros(0), np.zeros((2, 0))
    values = np.zeros((len(like.values), 0))
    return Block(values, vector, vector, vector, pair, pair, pair, empty, (), (), (), False)
