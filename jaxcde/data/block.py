"""The covariates or the responses, standardised, with the way back to their units."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.columns import Column
from jaxcde.data.reading import label, read
from jaxcde.engine.arrays import (
    epsilon,
    namespace,
    real,
    rearranged,
    to_host,
    traced,
    within,
)
from jaxcde.engine.devices import home
from jaxcde.engine.pytree import Pytree, static
from jaxcde.engine.shapes import Data

BOTH, BELOW, ABOVE = 1, 2, 3  # The sides on which a column is bounded.
COARSE = 0.01  # The largest rounding error that an answer may have, in standard deviations.
FARTHEST = 1e9  # Standardised values stop here, so that their squares stay finite.
REMOTE = 30.0  # Standard deviations of x beyond which a row has no neighbours.
TURN = 4.0  # The standardised length of a period, at which uniform data has a spread of about 1.


class Points(Pytree):
    """Query points in the data's units. One point alone has no leading axis."""

    values: Float[Array | np.ndarray, "*m d"]
    rest: Float[Array | np.ndarray, "*m d"]  # What the cast of `values` dropped.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    def __len__(self) -> int:
        return math.prod(self.shape)

    def as_rows(self) -> Self:
        return self if self.shape else rearranged(lambda leaf: leaf[None], self)


class Block(Pytree):
    """Columns as (value − origin − shift)/scale. Levels are their positions."""

    values: Any  # (n, d)
    origin: Any  # Two numbers hold the centre, since one float32 would lose its last digits.
    shift: Any
    scale: Any
    fences: Any  # (2, d), standardised: where outliers begin.
    support: Any  # (2, d), in the data's units.
    bounds: Any  # The same, standardised.
    ties: Any  # `Ties`, once its sample is surveyed.
    numbers: tuple[Any, ...]  # For each category of y, the values that its levels stand for.
    columns: tuple[Column, ...] = static()
    bounded: tuple[int, ...] = static()  # For each column, 0 or the sides.
    coarse: bool = static()  # Whether answers in the data's units would drown in rounding.
    absent: Any = None  # (n, d), if values may be missing. There, `values` holds the median.
    # Of one response, as it was recorded:
    counts: bool = static(default=False)  # Counts are not standardised.
    atoms: Any = None  # (2, k): in the data's units, and standardised.
    ends: Any = None  # (2,), standardised, if it is censored: where its follow-up ends.
    pieces: tuple["Block", ...] = ()  # Of a vector whose columns were read apart: each one, `bare`.

    @classmethod
    def joined(cls, pieces: Sequence["Block"]) -> "Block":
        def side_by_side(name: str) -> Any:
            parts = [getattr(piece, name) for piece in pieces]
            return jax.tree.map(lambda *each: namespace(each).concatenate(each, -1), *parts)

        arrays = "values", "origin", "shift", "scale", "fences", "support", "bounds", "ties"
        tuples = "numbers", "columns", "bounded"
        fields = {name: side_by_side(name) for name in arrays}
        fields |= {name: sum((getattr(piece, name) for piece in pieces), ()) for name in tuples}
        coarse = any(piece.coarse for piece in pieces)
        return cls(**fields, coarse=coarse, pieces=tuple(piece.bare() for piece in pieces))

    def bare(self) -> Self:
        """Without its rows."""
        return self.replace(values=None, ties=None, absent=None)

    def whole(self) -> Self:
        """As if its columns had been read together, if that would have made no difference."""
        return self.replace(pieces=()) if all(piece.smooth for piece in self.pieces) else self

    def each_column(self) -> list["Block"]:
        return [self.select([k]) for k in range(self.width)]

    def _by_piece(self, function: Callable[..., Any], *arrays: Any) -> Any:
        each = [function(p, *(a[..., k, None] for a in arrays)) for k, p in enumerate(self.pieces)]
        return namespace(each).concatenate(each, -1)

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def scalar(self) -> bool:
        """Whether it is one continuous column."""
        return [column.continuous for column in self.columns] == [True]

    @property
    def smooth(self) -> bool:
        """False if it has counts, atoms or censored rows."""
        return not self.counts and self.atoms is None and self.ends is None

    @property
    def jumps(self) -> bool:
        """Whether one column's cdf does."""
        return bool(self.columns[0].levels) or not self.smooth

    def fixed(self, z: Float[Array, "*m d"]) -> Array:
        """Which coordinates have a probability, and no density."""
        each = [
            c.at_atoms(z[..., k, None]).any(-1) | bool(c.counts or c.columns[0].levels)
            for k, c in enumerate(self.each_column())
        ]
        return jnp.stack(each, -1)

    def at_atoms(self, z: Float[Array | np.ndarray, "*m 1"]) -> Any:
        """For each standardised point and each atom, whether they are the same."""
        return z[..., :1] == (np.zeros(0) if self.atoms is None else self.atoms[1])

    def with_atoms(self, atoms: Any, matrix: Any) -> Self:
        """`matrix` has the rows in the data's units."""
        xp = namespace(atoms, self)
        places = ((atoms - self.origin - self.shift) / self.scale).astype(real())
        places = within(places, *self.bounds.astype(real()))
        block = self.replace(atoms=xp.stack([atoms.astype(real()), places]))
        rows = (xp.where(xp.isfinite(a), a, 0).astype(real()) for a in (matrix, self.values))
        return block.replace(values=block._snapped(*rows))

    def _snapped(self, values: Any, z: Any) -> Any:
        """Rounding must neither move an atom, nor carry another value onto it or across."""
        if any(piece.atoms is not None for piece in self.pieces):
            return self._by_piece(Block._snapped, values, z)
        xp = namespace(values, z, self.atoms)
        for atom, place in () if self.atoms is None else zip(*self.atoms):
            step = epsilon() * abs(place) + 1e-30
            below = xp.where(values == atom, z < place, values < atom)
            apart = xp.where(below, xp.minimum(z, place - step), xp.maximum(z, place + step))
            z = xp.where((values == atom) & (abs(z - place) < COARSE + step), place, apart)
        return z

    @property
    def log_scale(self) -> Array:
        """What a log-density loses on its way back to the data's units."""
        return jnp.log(self.scale).sum()

    @property
    def basis(self) -> dict[str, np.ndarray]:
        """The standardisation, in the data's units and in float64."""
        origin, shift, scale, fences = (
            np.asarray(a, float) for a in (self.origin, self.shift, self.scale, self.fences)
        )
        return {"centre": origin + shift, "scale": scale, "fences": origin + shift + scale * fences}

    def rows(self) -> np.ndarray:
        """The rows in the data's units and in float64, with each level as its position."""
        basis = self.basis
        rows = basis["centre"] + basis["scale"] * np.asarray(self.values)
        return self._exactly(np.asarray(self.values), np.clip(rows, *np.asarray(self.support)))

    def _exactly(self, z: Any, values: Any) -> Any:
        """The `values` of standardised points, with the atoms' own."""
        if any(piece.atoms is not None for piece in self.pieces):
            return self._by_piece(Block._exactly, z, values)
        xp, atoms = namespace(z), to_host(self.atoms)
        for atom, place in () if atoms is None else zip(*atoms):
            values = xp.where(z == place, atom, values)
        return values

    def with_gaps(self, rows: Any = slice(None)) -> Any:
        """`values`, with NaN where they were missing."""
        values = self.values[rows]
        if self.absent is None:
            return values
        return namespace(values).where(self.absent[rows], np.nan, values)

    def closed(self) -> Self:
        """As an estimator holds it that takes no missing value, and no unseen level."""
        if self.absent is None or (not traced(self.absent) and np.any(np.asarray(self.absent))):
            return self
        columns = tuple(Column(c.name, c.kind, c.levels) for c in self.columns)
        return self.replace(absent=None, columns=columns)

    def unlabelled(self) -> Self:
        """Without the names and the levels' labels, which no program needs."""
        columns = tuple(Column(None, c.kind, range(len(c.levels))) for c in self.columns)
        pieces = tuple(piece.unlabelled() for piece in self.pieces)
        return self.replace(columns=columns, coarse=False, pieces=pieces)

    def points(self, data: Data, argument: str) -> Points:
        """Read a query, on the host."""
        if isinstance(data, Points):
            return data
        frame = read(data, argument, self.columns)
        matrix = frame.encode(self.columns, argument)
        bare = all(column.name is None for column in frame.found)
        if self.absent is not None and bare and (traced(matrix) or np.isnan(matrix).any()):
            # In a column that had none, a NaN is likelier a bug. An infinity has no answer.
            xp, expected = namespace(matrix, to_host(self.absent)), to_host(self.absent).any(0)
            matrix = xp.where(xp.isnan(matrix) & ~expected, np.inf, matrix)
        matrix = matrix[0] if len(frame.shape) == (self.width > 1) else matrix
        if traced(matrix):
            return Points(matrix, jnp.zeros_like(matrix))
        largest = np.finfo(real()).max
        values = np.where(np.isinf(matrix), matrix, np.clip(matrix, -largest, largest)).astype(
            real()
        )
        rest = np.subtract(matrix, values, out=np.zeros_like(matrix), where=abs(values) < largest)
        points = Points(values, rest.astype(real()))
        return points if (mesh := home(data)) is None else jax.device_put(points, mesh)

    def standardise(self, points: Points) -> tuple[Float[Array, "*m d"], Array, Array]:
        """Finite coordinates, and which points held a NaN and which an infinity."""
        values = jnp.asarray(points.values, real())
        missing, infinite = jnp.isnan(values), jnp.isinf(values)
        centred = jnp.where(missing | infinite, 0, values - self.origin - self.shift) + points.rest
        reach = jnp.minimum(FARTHEST * self.scale, 1e38)
        z = jnp.clip(centred, -reach, reach) / self.scale
        z = jnp.where(infinite, jnp.where(values > 0, FARTHEST, -FARTHEST), z)
        if any(self.bounded):  # A point on a bound must not be rounded to beyond it.
            slack = 8 * epsilon() * (1 + abs(z) + jnp.minimum(abs(self.origin) / self.scale, 1e3))
            excess = jnp.clip(z, *self.bounds) - z
            z += jax.lax.stop_gradient(jnp.where(abs(excess) <= slack, excess, 0))
        return self._snapped(values, z), missing.any(-1), infinite.any(-1)

    def outside(self, z: Float[Array, "*m d"]) -> Array:
        """Which standardised points lie beyond the support."""
        beyond = (z < self.bounds[0]) | (z > self.bounds[1])
        return (beyond & np.array(self.bounded, bool)).any(-1)

    def offsets(self, z: Array) -> Array:
        """In the data's units, less the centre. A level that is no number stays its position."""
        out = self.scale * z
        categories = [k for k, column in enumerate(self.columns) if column.levels]
        for k, numbers in zip(categories, self.numbers):
            level = jnp.asarray(numbers)[jnp.nan_to_num(z[..., k]).astype(int)]
            out = out.at[..., k].set(jnp.where(jnp.isnan(z[..., k]), jnp.nan, level))
        return out

    def uncentre(self, offsets: Array) -> Array:
        return self.origin + (self.shift + offsets)

    def restore(self, z: Array) -> Array:
        """Points back in the data's units, and not rounded out of the support."""
        values = self._exactly(z, within(self.uncentre(self.offsets(z)), *self.support))
        if self.ends is None:
            return values
        return jnp.where(abs(z) >= FARTHEST, jnp.where(z > 0, jnp.inf, -jnp.inf), values)

    def select(self, columns: Sequence[int]) -> Self:
        """Some of the columns, without their rows."""
        if self.pieces:
            pieces = [self.pieces[k] for k in columns]
            return self.joined(pieces) if len(pieces) > 1 else pieces[0]  # type: ignore[return-value]
        categories = [k for k, column in enumerate(self.columns) if column.levels]
        bare = self.bare().replace(numbers=())
        return rearranged(lambda leaf: leaf[..., list(columns)], bare).replace(
            numbers=tuple(self.numbers[categories.index(k)] for k in columns if k in categories),
            columns=tuple(self.columns[k] for k in columns),
            bounded=tuple(self.bounded[k] for k in columns),
        )

    def positions(self, columns: Any, argument: str) -> tuple[int, ...]:
        """Of a column or a list of them, each given by its name or its position."""
        names = [column.name for column in self.columns]
        wanted = (
            list(columns) if isinstance(columns, list | tuple | range | np.ndarray) else [columns]
        )
        by_name = not isinstance(columns, range) and None not in names
        found = [names.index(c) if by_name and c in names else c for c in wanted]
        if (
            not found
            or any(k not in range(self.width) for k in found)
            or len(set(found)) < len(found)
        ):
            raise ValueError(
                f"{argument}={columns!r} is not among the columns, or repeats one. They are "
                f"{names if None not in names else list(range(self.width))}."
            )
        return tuple(map(int, found))

    def labelled(self, values: Array) -> Any:
        """Concrete answers about a text response, as its labels. Traced ones stay positions."""
        column, *others = self.columns
        if others or column.held or traced(values):
            return values
        positions = np.nan_to_num(np.asarray(values), nan=len(column.levels)).astype(int)
        return np.array([*column.levels, None], object)[positions]

    def check_scalar(self, question: str, ordered: bool = True) -> None:
        if self.width > 1:
            raise ValueError(
                f"{question} needs one response, and there are {self.width}. Take a `marginal` of "
                "what `predict` returns."
            )
        if ordered:
            self.check_ordered(question)

    def check_ordered(self, question: str) -> None:
        if any(column.kind == "unordered" and len(column.levels) > 2 for column in self.columns):
            raise ValueError(f"{question} needs an order, and y has none. Pass y_kind='ordered'.")

    def check_numeric(self, question: str) -> None:
        for k, column in enumerate(self.columns):
            name = label("y", self.columns, k)
            if column.numeric and not column.held:
                raise ValueError(
                    f"{name} has levels too long for {real()}, so they are codes with no "
                    f"{question}. Ask for pdf or modes, or enable x64."
                )
            if not column.numeric:
                raise ValueError(
                    f"{name} holds text, which has no {question}. Ask for pdf or modes."
                )

    def open_ends(self) -> dict[int, float]:
        """By side, −1 or 1, the y beyond which concrete censored rows leave it unknown."""
        if self.ends is None or traced(self):
            return {}
        basis = self.basis
        ends = (basis["centre"] + basis["scale"] * np.asarray(self.ends)).reshape(-1, 2)
        return {side: end[0] for side, end in zip((-1, 1), ends.T) if np.isfinite(end).any()}

    def check_followed(self, question: str, sides: Sequence[int] = (-1, 1)) -> None:
        for side, end in self.open_ends().items():
            if side in sides:
                where, limit = ("above", "minimum") if side > 0 else ("below", "maximum")
                raise ValueError(
                    f"y is censored, and the data cannot tell where it lies {where} {end:.6g}, so "
                    f"its {question} is unknown. Ask for a quantile or the cdf, or for a "
                    f"restricted mean: expect with psi = lambda y: jnp.{limit}(y, limit)."
                )

    def check_precision(self, argument: str) -> None:
        if self.coarse:
            raise ValueError(
                f"{argument} is too far from zero, for its spread, for {real()} to hold the "
                "answer. Subtract an offset from it, or enable x64: "
                'jax.config.update("jax_enable_x64", True).'
            )

    def nature(self, argument: str) -> list[str]:
        """In words, what is special about its concrete columns."""
        out: list[str] = []
        name, *others = self.names(argument)
        if others:
            return [line for p, n in zip(self.pieces, self.names(argument)) for line in p.nature(n)]
        low, high = np.asarray(self.support)[:, 0]
        if self.counts:
            out.append(f"{name} is a count")
        if self.bounded[0]:
            out.append(f"{name} is bounded: from {low:.6g} to {high:.6g}")
        if self.atoms is not None:
            places = ", ".join(f"{atom:.6g}" for atom in np.asarray(self.atoms)[0])
            out.append(f"{name} has an atom at {places}")
        return out + [
            f"{name} is censored, and unknown {'above' if side > 0 else 'below'} {end:.6g}"
            for side, end in self.open_ends().items()
        ]

    def names(self, argument: str) -> list[str]:
        unnamed = [argument] if self.width == 1 else [f"{argument}[{k}]" for k in range(self.width)]
        return [u if c.name is None else str(c.name) for u, c in zip(unnamed, self.columns)]
