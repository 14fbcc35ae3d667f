"""Functions of one covariate each: the terms of an additive model, and the features of a metric."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data import statistics
from jaxcde.data.block import REMOTE, TURN
from jaxcde.data.columns import Column
from jaxcde.data.sample import Sample
from jaxcde.distributions.warp import arcsinh
from jaxcde.engine.arrays import namespace, traced
from jaxcde.engine.linear import dot
from jaxcde.engine.programs import padded_size

NONE, CONSTANT, LINE, RAMP, WAVE, LEVEL, MISSING = range(7)  # The kinds of term.
PLAIN, RANK, EFFECT = range(3)  # The views that the metric has of a column.
MAX_COLUMNS = 4000
RAMPS = 400  # Of all columns together.
MOST_CURVED = 512  # With more columns, each has only a line.
RAMPS_A_COLUMN = 2, 24
RAMPS_A_ROOT = 0.7  # For each root of the number of rows.
RAMP_LENGTH = 0.6  # Of its cell.
LEVELS = 1024  # With more in all, the rarer ones have no term.
MARKS = (0, 0.005, 0.995, 1)  # Beyond the inner quantiles, a line bends to a logarithm.
STRAY = 1.5  # If no row lies so many standard deviations further out, it bends only after all.
BEND = 3.0  # A line has bent within so many standard deviations, to the power −1.
CODE_SIZE = 6  # The features of a category. Up to 7 levels are all equally far apart.
MISSING_RANK = -2.5  # In standard deviations: below all values.


class Terms(NamedTuple):
    """Term j is a function of the kind `kind[j]` of the covariate `column[j]`."""

    kind: Any
    column: Any
    place: Any  # A ramp's middle, a wave's phase or a level.
    rate: Any  # Of a ramp or a wave.
    marks: Any  # (4, d)

    @property
    def width(self) -> int:
        return self.marks.shape[1]

    def owners(self, *kinds: int) -> Float[Array, "terms d"]:
        """1 where a term is of one of these kinds, and belongs to the column."""
        chosen = functools.reduce(jnp.logical_or, (self.kind == kind for kind in kinds))
        return 1.0 * (chosen[:, None] & (self.column[:, None] == np.arange(self.width)))

    def groups(self) -> Float[Array, "terms 2*d"]:
        """Terms that share a prior variance: each column's line, and then all its others."""
        return jnp.hstack([self.owners(LINE), self.owners(RAMP, WAVE, LEVEL, MISSING)])


def _numbers(columns: Sequence[Column], x: Any) -> Any:
    """x with an ordered column standardised too, and 0 for what is unknown."""
    xp, counts = namespace(x), np.array([len(column.levels) for column in columns])
    centre, scale = np.maximum(counts - 1, 0) / 2, np.where(counts, counts / 12**0.5, 1)
    return xp.where(xp.isnan(x) | ((x < 0) & (counts > 0)), 0, (x - centre) / scale)


def _on_a_line(columns: Sequence[Column]) -> np.ndarray:
    return np.flatnonzero([column.kind in ("continuous", "ordered") for column in columns])


def terms_of(sample: Sample) -> Terms:
    """All that the data could call for, and on the host only those that it does."""
    block, d = sample.x, sample.x.width
    if d > MAX_COLUMNS:
        raise ValueError(
            f"x has {d:,} columns, and local_kriging, the default, takes up to {MAX_COLUMNS:,}. "
            "Pass fewer, or `fit` another estimator."
        )
    xp, x, lined = namespace(sample), block.with_gaps(), _on_a_line(block.columns)
    most = int(np.clip(RAMPS // d, *RAMPS_A_COLUMN)) * (d <= MOST_CURVED)
    cells = xp.minimum(xp.maximum(RAMPS_A_ROOT * sample.distinct_size**0.5, 2).astype(int), most)
    levels = [len(column.levels) for column in block.columns]
    most_levels = max(k for k in range(LEVELS + 1) if np.minimum(levels, k).sum() <= LEVELS)

    def survey(both: Any, live: Any) -> tuple[Any, Any]:
        known = live & ~xp.isnan(both)
        column = xp.where(known, both, 0)
        marks = statistics.landmarks(column, known | ~known.any(), np.array(MARKS))
        marks = xp.clip(marks, -REMOTE, REMOTE)
        ends = marks[::3]
        low, high = xp.where(abs(ends - marks[1:3]) < STRAY, ends, marks[1:3])
        return statistics.edges(column, known, cells, most), xp.stack([ends[0], low, high, ends[1]])

    numbers = xp.where(xp.isnan(x), np.nan, _numbers(block.columns, x))
    edges, marks = statistics.map_columns(survey, numbers, sample.live)
    steps, gaps = xp.diff(edges, axis=0)[:, lined], (xp.isnan(x) & sample.live[:, None]).any(0)
    parts: list[tuple[Any, ...]] = [
        (CONSTANT, 0, 0.0, 0.0),
        (LINE, lined, 0.0, 0.0),
        (
            RAMP * (steps > 0),
            lined,
            edges[:-1, lined] + steps / 2,
            1 / (RAMP_LENGTH * xp.where(steps > 0, steps, 1)),
        ),
        (MISSING * gaps, np.arange(d), 0.0, 0.0),
    ]
    for k, column in enumerate(block.columns):
        if column.period:
            harmonics = np.arange(1, max(most // 2, 1) + 1)
            parts.append((WAVE, k, np.array([[0], [np.pi / 2]]), harmonics))
        elif column.levels:
            seen, size = sample.live & ~xp.isnan(x[:, k]), "minlength" if xp is np else "length"
            counts = xp.bincount(block.values[:, k].astype(int), 1.0 * seen, **{size: levels[k]})
            common = xp.argsort(-counts, stable=True)[:most_levels]
            # The effect of a level that occurs once could not be told from noise.
            parts.append((LEVEL * (counts[common] > 1), k, 1.0 * common, 0.0))
    flat = [[a.ravel() for a in xp.broadcast_arrays(*map(xp.asarray, part))] for part in parts]
    fields = [xp.concatenate(field) for field in zip(*flat)]
    fields = fields if traced(fields) else [field[fields[0] != NONE] for field in fields]
    extra = padded_size(len(fields[0]), coarse=True) - len(fields[0])
    return Terms(*(xp.pad(field, (0, extra)) for field in fields), marks)  # type: ignore[call-arg]


class Expansion(NamedTuple):
    """Of some x, in which NaN is missing."""

    basis: Float[Array, "*m terms"]
    features: Float[Array, "*m features"]  # Those that y has no part in.
    doubt: Float[Array, "*m d"]  # What the terms cannot say of each effect, over its variance.


def expand(terms: Terms, columns: Sequence[Column], x: Float[Array, "*m d"]) -> Expansion:
    lined, numbers, missing = _on_a_line(columns), _numbers(columns, x), jnp.isnan(x)
    inside = jnp.clip(numbers, *terms.marks[1:3])
    line = inside + arcsinh(BEND * (numbers - inside)) / BEND
    own, raw = numbers[..., terms.column], x[..., terms.column]
    values = {
        CONSTANT: 1.0,
        LINE: line[..., terms.column],
        RAMP: jnp.tanh((own - terms.place) * terms.rate) / 2,
        LEVEL: 1.0 * (raw == terms.place),
        MISSING: 1.0 * jnp.isnan(raw),
    }
    turns = np.flatnonzero([bool(column.period) for column in columns])
    if len(turns):
        waves = jnp.cos(own * terms.rate * (2 * np.pi / TURN) - terms.place)
        values[WAVE] = waves * ~jnp.isnan(raw) / jnp.maximum(terms.rate, 1)
    basis = jnp.zeros_like(own)
    for kind, value in values.items():
        basis = jnp.where(terms.kind == kind, value, basis)

    ramps = terms.owners(RAMP)[:, lined]
    ranks = dot(basis, ramps) * 12**0.5 / (ramps.sum(0) + 1)
    features = [line[..., lined], jnp.where(missing[..., lined], MISSING_RANK, ranks)]
    for wave in (jnp.cos, jnp.sin) if len(turns) else ():
        features.append(
            2**0.5 * wave(numbers * (2 * np.pi / TURN))[..., turns] * ~missing[..., turns]
        )
    codes, starts, coded = _codes(tuple(len(c.levels) * (c.kind == "unordered") for c in columns))
    if len(coded):
        level = jnp.where(x[..., coded] >= 0, x[..., coded], -1).astype(int)
        features.append(jnp.asarray(codes)[starts + level])

    unknown = (missing | np.array([c.kind == "unordered" for c in columns])) * (
        1 - dot(basis, terms.owners(LEVEL, MISSING))
    )
    beyond = arcsinh(numbers - jnp.clip(numbers, *terms.marks[::3]))
    doubt = unknown + np.array([column.continuous for column in columns]) * beyond**2 / 2
    return Expansion(basis, jnp.concatenate(features, -1), doubt)


def _codes(levels: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points on a sphere for the levels of each column, and its centre for an unknown one.

    They are laid end to end. For each feature follow the place of its first level, and its column.
    """
    codes, coded = [], []
    for k, count in enumerate(levels):
        if count > 1:
            points = np.random.default_rng(0).normal(size=(count, min(count - 1, CODE_SIZE)))
            points = np.linalg.qr(points - points.mean(0))[0]
            points /= np.linalg.norm(points, axis=1, keepdims=True)
            codes += [np.append(0, axis) for axis in points.T]
            coded += [k] * points.shape[1]
    starts = np.cumsum([1, *map(len, codes)])[:-1]
    return np.concatenate([[], *codes]), starts, np.array(coded, int)


def layout(columns: Sequence[Column]) -> tuple[np.ndarray, np.ndarray]:
    """The column and the view of each feature: `expand`'s, and then each column's effect."""
    lined, turns = _on_a_line(columns), np.flatnonzero([bool(c.period) for c in columns])
    coded = _codes(tuple(len(c.levels) * (c.kind == "unordered") for c in columns))[2]
    owners = [lined, lined, turns, turns, coded, np.arange(len(columns))]
    views = np.repeat([PLAIN, RANK, PLAIN, PLAIN, PLAIN, EFFECT], list(map(len, owners)))
    return np.concatenate(owners), views
