"""A model whose parameters are one bandwidth for each column."""

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import TURN, Block
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace
from jaxcde.engine.compiling import prompt_jit
from jaxcde.engine.dispatch import exact_rows
from jaxcde.engine.pytree import static
from jaxcde.engine.term import Term
from jaxcde.kernels import NAMED, Beta, HigherOrder, Kernel, Symmetric
from jaxcde.kernels.boundary import Reflected, Wrapped
from jaxcde.kernels.categories import Ordered, Unordered
from jaxcde.kernels.product import Window, by_column
from jaxcde.model import Model, brief


@dataclasses.dataclass(frozen=True)
class Settings:
    kernel: Kernel
    y_kernel: Kernel
    form: str
    fallback: str
    engine: str

    @property
    def ordinary(self) -> bool:
        """Whether both kernels are symmetric and of order 2."""
        return all(isinstance(k, Symmetric) and not k.signed for k in (self.kernel, self.y_kernel))


class Axis(NamedTuple):
    """One key of `bandwidths`: a kernel for each column of a block."""

    kernels: list[Kernel]
    block: Block
    share: Any  # The rule of thumb, as a share of the data's spread.
    finest: Any  # The narrowest kernel that the data's resolution supports, likewise.
    grain: Any = None  # The same for each row, which a tie makes wider.
    ranked: Any = False  # Which columns are smoothed on the scale of their ranks.

    def param(self, shares: Any) -> Any:
        """The parameters for widths given as shares of the spread; very small for a zero."""
        xp = namespace(shares)
        shares = xp.maximum(shares, 1e-18) * xp.ones(len(self.kernels))
        return by_column(self.kernels, lambda kernel, share: kernel.start(share), shares)

    @property
    def start(self) -> Any:
        return self.param(namespace(self.share, self.finest).maximum(self.share, self.finest))

    @property
    def units(self) -> Any:
        scaled = np.array([kernel.scaled for kernel in self.kernels], bool)
        return namespace(self.block.scale).where(
            scaled & ~np.asarray(self.ranked), self.block.scale, 1
        )

    @property
    def limits(self) -> np.ndarray:
        return np.array([kernel.limits() for kernel in self.kernels]).T


def column_kernels(block: Block, base: Kernel) -> list[Kernel]:
    """The kernel that suits each column, with `base` for the continuous ones."""
    kernels: list[Kernel] = []
    for k, column in enumerate(block.columns):
        if column.levels:
            kernels.append((Ordered if column.kind == "ordered" else Unordered)(len(column.levels)))
        elif column.period:
            kernels.append(_wrapped(base))
        elif isinstance(base, Beta):
            low, high = block.bounds[:, k]
            kernels.append(Beta(low, high, 1 / (high - low)))
        elif block.bounded[k]:
            assert isinstance(base, Symmetric)
            kernels.append(Reflected(base, *block.bounds[:, k]))
        else:
            kernels.append(base)
    return kernels


@functools.cache
def _wrapped(base: Kernel) -> Kernel:
    return Wrapped(base if isinstance(base, Symmetric) else NAMED["gaussian"], TURN)  # type: ignore[arg-type]


class Smoother(Model):
    held: dict[str, Array]  # Parameters that no search moves.
    clip: Array | None
    settings: Settings = static()

    @property
    def batched(self) -> bool:
        return self.learned or (self.settings.engine == "auto" and len(self.sample) > exact_rows())

    def rule(self, dimensions: int | None = None) -> Any:
        """The normal reference rule for so many smooth columns, by default all of the sample's."""
        if dimensions is None:
            columns = self.sample.x.columns + self.sample.y.columns * (not self.regression)
            dimensions = sum(not column.levels for column in columns)
        return (4 / 3) ** 0.2 * self.sample.size ** (-1 / (4 + dimensions))

    def x_axis(self, kernel: Kernel, share: Any) -> Axis:
        block = self.sample.x
        return Axis(column_kernels(block, kernel), block, share, block.ties.gap / 4)

    def y_axis(self, kernel: Kernel, share: Any) -> Axis:
        block, ties = self.sample.y, self.sample.y.ties
        return Axis(column_kernels(block, kernel), block, share, ties.gap / 2, ties.grain / 2)

    def axes(self) -> dict[str, Axis]:
        return {
            "x": self.x_axis(self.settings.kernel, self.rule()),
            "y": self.y_axis(self.settings.y_kernel, self.rule()),
        }

    def moved_to(self, sample: Sample) -> Self:
        before, after = self._tuned(), self.replace(sample=sample).axes()
        moved = {key: self.params[key] + after[key].start - a.start for key, a in before.items()}
        return self.replace(sample=sample, params=self.params | moved)

    def window(self, key: str) -> Window:
        axis = self.axes()[key]
        return Window(axis.kernels, (self.params | self.held)[key], axis.block.values)

    def neighbourhood(self) -> Window:
        """The window in the covariates' own units."""
        return self.window("x")

    @property
    def bandwidths(self) -> dict[str, Any]:
        return self._in_units()

    @prompt_jit()
    def _in_units(self) -> dict[str, Array]:
        out = {}
        for key, axis in self.axes().items():
            params = (self.params | self.held)[key]
            values = axis.units * by_column(axis.kernels, lambda k, p: k.bandwidth(p), params)
            values = jnp.where(self.sample.valid, values, jnp.nan)
            out[key] = values[0] if len(values) == 1 else values
        return out

    def nearby(self, x: Array) -> tuple[Array, Array]:
        window, shares = self.neighbourhood(), Term(0.0, self.sample.shares)
        total = window.near(x).times(shares).sum()
        centre = dataclasses.replace(window, data=x[None]).near(x)
        return total.times(window.norm(x)).value(), total.value() / centre.value().sum()

    def _tuned(self) -> dict[str, Axis]:
        return {key: axis for key, axis in self.axes().items() if key in self.params}

    def penalty(self) -> Array:
        short = [axis.param(axis.finest) - self.params[key] for key, axis in self._tuned().items()]
        return 10 * (jnp.maximum(jnp.concatenate(short), 0) ** 2).sum()

    def limits(self) -> tuple[Any, Any]:
        limits = {key: axis.limits for key, axis in self._tuned().items()}
        return {k: v[0] for k, v in limits.items()}, {k: v[1] for k, v in limits.items()}

    def collapsed(self) -> Array:
        flags = [
            (self.params[key] < axis.limits[0] + 1e-3)
            & np.array([not c.levels for c in axis.block.columns])
            for key, axis in self._tuned().items()
        ]
        return jnp.concatenate(flags).any()

    def movable(self, fixed: Collection[str]) -> Any:
        keys = [*self.params, *self.held]
        if unknown := [key for key in fixed if key not in keys]:
            raise ValueError(f"fixed names {unknown}, but this model's bandwidths are {keys}.")
        return {
            key: jax.tree.map(lambda _, key=key: key not in fixed, params)
            for key, params in self.params.items()
        }

    def details(self) -> list[str]:
        return [
            f"bandwidth {key}: " + brief([f"{h:.3g}" for h in np.atleast_1d(self.bandwidths[key])])
            for key in self.axes()
        ]

    def with_kernels(self, change: Any) -> Self:
        settings = self.settings
        kernels = {"kernel": change(settings.kernel), "y_kernel": change(settings.y_kernel)}
        return self.replace(settings=dataclasses.replace(settings, **kernels))

    def stand_in(self) -> Self:
        return self.with_kernels(_continuous)

    def restarts(self) -> list[Any]:
        """Narrow kernels, and categories kept apart: the rule of thumb hides fine structure."""
        axes = self.axes()
        narrow = {
            key: jnp.maximum(
                p - math.log(8 if key == "x" else 3),
                axes[key].param(axes[key].finest),
            )
            for key, p in self.params.items()
        }
        split = [k for k, column in enumerate(self.sample.x.columns) if column.levels][:4]
        return [narrow, *(self.params | {"x": self.params["x"].at[k].set(-12)} for k in split)]


def _continuous(kernel: Kernel) -> Kernel:
    """A kernel with a jump has a stepwise loss, so one of the same spread stands in for it."""
    if not isinstance(kernel, Symmetric) or kernel.smooth:
        return kernel
    smooth: Any = NAMED["epanechnikov"]
    return HigherOrder(smooth, kernel.order) if isinstance(kernel, HigherOrder) else smooth
