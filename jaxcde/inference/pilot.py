"""A less biased estimator at cross-validated bandwidths, for the bands of plain kernel models."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import TURN, Block
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import to_host, wrap
from jaxcde.engine.linear import dot, inverse
from jaxcde.engine.term import Term
from jaxcde.estimators.bandwidth import column_kernels
from jaxcde.estimators.density import KernelDensity
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.estimators.options import assemble, read_settings
from jaxcde.estimators.regression import KernelRegression
from jaxcde.kernels import NAMED
from jaxcde.kernels.base import legendre
from jaxcde.kernels.product import ProductKernel
from jaxcde.model import DensityModel, remembered
from jaxcde.selection.select import select
from jaxcde.sums.polynomial import MAX_TERMS, LocalFit

EXACT_ROWS = 4096  # With no more, the search takes no histogram, so `jit` gives the same band.


@remembered
def plain_params(model: Any) -> tuple[Sample, dict[str, Array]]:
    """The model's complete rows, and the parameters of a plain kernel estimator tuned on them."""
    sample = model.sample.uncensored("confidence_band").complete()
    kind: Any
    fields: Any
    kind, fields = (DoubleKernel if model.sample.x.width else KernelDensity), {}
    if not isinstance(model, DensityModel):
        kind, fields = KernelRegression, {"degree": 0}
    settings = read_settings(kind, {"engine": "xla" if len(sample) <= EXACT_ROWS else "auto"})
    pilot = assemble(kind, to_host(sample), settings, {}, **fields)
    return sample, select(pilot.replace(sample=sample))[0].params


def local_fit(sample: Sample, params: Array, degree: int, columns: Any = None) -> LocalFit:
    """A local polynomial with normal weights, in some columns of x. No category is smoothed."""
    x = sample.x
    columns = np.arange(x.width) if columns is None else columns
    kernels, chosen = column_kernels(x, NAMED["gaussian"]), tuple(x.columns[k] for k in columns)
    params = jnp.where(np.array([bool(c.levels) for c in chosen], bool), -16.0, params[columns])
    kernel = ProductKernel([kernels[k] for k in columns], params, x.values[:, columns])
    fit = LocalFit(sample.replace(x=x.replace(columns=chosen)), kernel, degree)
    if fit.size > MAX_TERMS:
        raise ValueError(
            f"model has {len(fit.columns)} continuous covariates, and correcting their bias "
            f"takes {fit.size:,} terms. The limit is {MAX_TERMS}. Fit fewer covariates."
        )
    return fit


class Pilot:
    """Local quadratic weights in x, and a fourth-order kernel in y."""

    def __init__(self, sample: Sample, params: dict[str, Array]) -> None:
        self.sample = sample
        # In a large sample, what bias remains at a sharp feature would outgrow the band.
        smooth = max(sum(not column.levels for column in self.sample.x.columns), 1)
        shrink = jnp.clip(-0.05 * smooth * jnp.log(self.sample.size / 1000), math.log(0.72), 0)
        params = {key: value + shrink for key, value in params.items()}
        x_params = params["x"] if sample.x.width else jnp.zeros(0)
        self.fit, self.wide = (local_fit(sample, x_params + math.log(k), 2) for k in (1, 2))
        self.y_params = params.get("y" if sample.x.width else "x")

    def rows(self, x: Array) -> tuple[Array, Array]:
        """The weights of the level and of each slope, and the least their squares can sum to.

        Extrapolation from a few far rows can look precise, so the floor follows the rows nearby.
        """
        fit, sampling = self.fit, self.sample.probabilities
        weights, basis, inverted = fit.solved(x, sampling)
        count = 1 + len(fit.columns)
        rows = dot(inverted[:count], basis) * weights.value()
        nearby = self.sample.size * fit.kernel.near(x).times(Term(0.0, sampling)).value().sum()
        widths = jnp.exp(jnp.minimum(fit.kernel.params[np.array(fit.columns, int)], 0))
        floor = 0.5 / jnp.maximum(nearby, 1e-8)
        return rows, floor * jnp.append(1, 0.3 / widths**2)

    def residuals(self, x: Array, y: Array) -> tuple[Array, Array, Array]:
        """From the fit at twice the bandwidth: residuals, their local variance, and its freedom."""
        near, basis, inverted = self.wide.solved(x, self.sample.probabilities)
        weights = near.value()
        solver = dot(inverted, basis)
        residuals = y - dot(basis.T, dot(solver * weights, y))
        left = jnp.maximum(1 - (weights**2 * (solver * basis).sum(0)).sum(), 1e-3)
        freedom = left / (weights**2).sum()
        # With hardly any rows to spare, the spread of all of y is the better guess.
        spread = (weights[:, None] * residuals**2).sum(0) / left + jnp.exp(-2 * freedom)
        return residuals, spread, freedom


def bumps(block: Block, log_widths: Any, point: Array) -> tuple[Array, Array]:
    """A fourth-order kernel between one y and every row, and the integral of its square."""
    values, roughness = jnp.ones(len(block.values)), jnp.ones(())
    for k, column in enumerate(block.columns):
        steps = block.values[:, k] - point[k]
        if column.levels or block.counts:
            values *= steps == 0
            continue
        low, high = block.bounds[:, k] - point[k]
        if column.period:
            steps, low, high = wrap(steps, TURN), -TURN / 2, TURN / 2
        h = jnp.minimum(jnp.exp(log_widths[k]), (high - low) / 4)
        # The parabola that cancels two moments within the support: (3 − z²)/2 far inside it.
        z, spans = legendre(jnp.clip(low / h, -6, 0), jnp.clip(high / h, 0, 6), 32)
        powers, normal = jnp.stack([z**0, z, z * z]), jnp.exp(-z * z / 2)
        a, b, c = inverse((powers[:, None] * powers * (spans * normal)).sum(2))[0]
        inside, t = (low <= 0) & (high >= 0), jnp.clip(steps / h, -20, 20)
        values *= inside * jnp.exp(-t * t / 2) * (a + t * (b + t * c)) / h
        roughness *= inside * (spans * (normal * (a + z * (b + z * c))) ** 2).sum() / h
    if block.atoms is not None and not block.counts:  # An atom's chance stands alone.
        atom, rows = block.at_atoms(point).any(), block.at_atoms(block.values).any(1)
        values = jnp.where(atom, (steps == 0) * block.scale, values * ~rows)
        roughness = jnp.where(atom, block.scale[0], roughness)
    return values, roughness
