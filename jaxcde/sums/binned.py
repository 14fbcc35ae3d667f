"""The rows' weights, moved onto a lattice's nodes in y."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.lattice import off_lattice
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.shapes import PerRow
from jaxcde.engine.term import Term
from jaxcde.kernels.product import ProductKernel
from jaxcde.sums.grid import (
    TOLERANCE,
    GridAxis,
    binned,
    error_bound,
    nodes_for,
    smooth_count,
    smoothed,
)

MOST_NODES = 2048  # In y. Each query sums over them all.


class BinnedKernel:
    """`kernel` sits on the nodes of one column, then on the few rows that they do not serve."""

    def __init__(self, column: ProductKernel, weights: PerRow, size: int) -> None:
        self.axis = axis = GridAxis(column, weights, size)
        off = ~axis.rows.on & (weights != 0)
        self.index, self.there, fits = off_lattice(off, len(axis.nodes) // 2)
        self.fits = fits & axis.kernel.resolved(axis.frame)
        nodes = axis.kernel.locate(axis.nodes, axis.frame)[:, None]
        self.kernel = dataclasses.replace(column, data=jnp.vstack([nodes, column.data[self.index]]))

    def spread(self, weights: PerRow) -> Array:
        return jnp.append(binned([self.axis], weights), weights[self.index] * self.there)


class NodeWeights:
    """The weights that any x gives a `BinnedKernel` of the response, in constant time."""

    def __init__(self, x: ProductKernel, y: ProductKernel, weights: PerRow) -> None:
        kernels = [*x.kernels, *y.kernels]
        size, smooth = nodes_for(kernels, len(weights)), smooth_count(kernels)
        self.axes = [GridAxis(x.column(k), weights, size) for k in range(len(x.kernels))]
        response = BinnedKernel(y, weights, min(size * (2 if smooth < 3 else 1), MOST_NODES))
        grid = binned([*self.axes, response.axis], weights)
        self.table, self.kernel = smoothed(self.axes, grid), response.kernel
        self.bound = error_bound(self.axes, grid.sum(-1), smooth)
        self.complete = response.fits & (weights >= 0).all()
        self.outliers = dataclasses.replace(x, data=x.data[response.index])
        self.outlier_weights = weights[response.index] * response.there

    def __call__(self, x: Array) -> tuple[Term, Array]:
        """The weights on `kernel`, and whether they can be trusted."""
        stencils = [axis.stencil(point) for axis, point in zip(self.axes, x)]
        factors = [jnp.stack(stencil.weights()) * stencil.on for stencil in stencils]
        corner, sizes = [stencil.start for stencil in stencils], [len(f) for f in factors]
        block = lax.dynamic_slice(
            self.table, jnp.array([*corner, 0], "int32"), [*sizes, self.table.shape[-1]]
        )
        for factor in factors:
            block = weighted_sum(factor, block)
        weights = jnp.append(block, self.outliers.near(x).value() * self.outlier_weights)
        error = self.bound[tuple(stencil.nearest() for stencil in stencils)]
        error += sum(axis.leak(point) for axis, point in zip(self.axes, x))
        good = self.complete & (error < TOLERANCE * weights.sum())
        return Term(0.0, jnp.where(good, weights, 1)), good
