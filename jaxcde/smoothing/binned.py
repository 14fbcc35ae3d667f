"""The weights that an x gives the rows, moved onto a lattice's nodes in y."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.lattice import strays
from jaxcde.engine.term import Term
from jaxcde.kernels.product import Window
from jaxcde.laws.base import weighted_sum
from jaxcde.smoothing.tracks import TOLERANCE, Track, binned, error_bound, nodes_for, smoothed

MOST_NODES = 2048  # In y. Each query sums over them all.


class NodeWeights:
    """`window` holds the nodes of one response, then the few rows that they do not serve."""

    def __init__(self, x: Window, y: Window, weights: Array) -> None:
        kernels = [*x.kernels, *y.kernels]
        size, axes = nodes_for(kernels, len(weights)), sum(not k.levels for k in kernels)
        self.tracks = [Track(x.column(k), weights, size) for k in range(len(x.kernels))]
        response = Track(y, weights, min(size * (2 if axes < 3 else 1), MOST_NODES))
        grid = binned([*self.tracks, response], weights)
        self.table = smoothed(self.tracks, grid)
        self.bound = error_bound(self.tracks, grid.sum(-1), axes)

        index, there, fits = strays(~response.rows.on & (weights != 0), len(response.nodes) // 2)
        self.complete = fits & (weights >= 0).all()
        self.strays = dataclasses.replace(x, data=x.data[index])
        self.stray_weights = weights[index] * there
        nodes = response.kernel.locate(response.nodes, response.frame)
        self.window = dataclasses.replace(y, data=jnp.vstack([nodes[:, None], y.data[index]]))

    def __call__(self, x: Array) -> tuple[Term, Array]:
        """The weights on `window`, and whether they can be trusted."""
        stencils = [track.stencil(point) for track, point in zip(self.tracks, x)]
        factors = [jnp.stack(stencil.weights()) * stencil.on for stencil in stencils]
        corner, sizes = [stencil.start for stencil in stencils], [len(f) for f in factors]
        block = lax.dynamic_slice(
            self.table, jnp.array([*corner, 0], "int32"), [*sizes, self.table.shape[-1]]
        )
        for factor in factors:
            block = weighted_sum(factor, block)
        weights = jnp.append(block, self.strays.near(x).value() * self.stray_weights)
        error = self.bound[tuple(stencil.nearest() for stencil in stencils)]
        error += sum(track.leak(point) for track, point in zip(self.tracks, x))
        good = self.complete & (error < TOLERANCE * weights.sum())
        return Term(0.0, jnp.where(good, weights, 1)), good
