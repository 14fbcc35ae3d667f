"""Each training row's distribution without it, had one covariate taken another value."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.engine.arrays import to_device, to_host
from jaxcde.engine.devices import home
from jaxcde.model import DensityModel, moved_to
from jaxcde.queries.exact import Exact

PART = 2**15  # Rows. Each meets all the others in its part, so this keeps the time linear.


class Counterfactual(Exact):
    """Its `items` are the positions of training rows."""

    setting: Any = None  # For each covariate, its standardised value, or NaN for the row's own.

    def _where(self, items: Any) -> tuple[tuple[Any, ...], Array]:
        (x, rows), bad = super()._where(items)
        return (jnp.where(jnp.isnan(self.setting), x, self.setting), rows), bad

    def at(self, column: int, value: float) -> "Counterfactual":
        chosen = np.arange(len(self.setting)) == column
        return self.replace(setting=to_device(np.where(chosen, value, np.nan)))


def in_parts(model: DensityModel) -> Iterator[tuple[np.ndarray, Counterfactual]]:
    """The live rows and their distributions, in random parts that split no group."""
    sample = to_host(model.sample)
    unit, count = sample.units(), -(-sample.live.sum() // PART)
    count = min(count, max((unit.max() + 1) // 32, 1))  # A part needs groups to leave out.
    parts = np.random.default_rng(0).permutation(unit.max() + 1)[unit] % count
    for k in range(count):
        rows = items = np.flatnonzero(sample.live & (parts == k))
        own = model
        if count > 1:
            own = moved_to(model, to_device(sample.taken(rows), home(model)))
            items = np.arange(len(rows))
        unset = to_device(np.full(sample.x.width, np.nan))
        yield rows, Counterfactual(items.astype("int32"), own.proper, own, setting=unset)
