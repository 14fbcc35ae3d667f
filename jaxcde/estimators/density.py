"""The Akaike-Parzen-Rosenblatt kernel density."""

import copy
import functools
from collections.abc import Mapping
from typing import Any, Self, Unpack

import jax
import numpy as np
from jax import Array

from jaxcde.data.arguments import choose
from jaxcde.data.block import Points
from jaxcde.data.intake import surveyed
from jaxcde.data.sample import Sample
from jaxcde.data.side import Side
from jaxcde.data.statistics import MANY_ROWS
from jaxcde.engine.arrays import plain, to_device, to_host
from jaxcde.engine.devices import home
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import padded_count, padded_size
from jaxcde.engine.shapes import Data
from jaxcde.estimators.options import Options, assemble, read_bare, read_settings, support_for
from jaxcde.estimators.parts import as_recorded
from jaxcde.estimators.plain import PlainDensity
from jaxcde.estimators.product import Factors, ProductEstimator
from jaxcde.estimators.variable import VariableDensity, variable_density
from jaxcde.kernels import Gaussian
from jaxcde.sums import raster

PLAIN_OPTIONS = {"bandwidths", "kernel", "engine"}
RASTER_GAIN = 32  # A raster pays for a job so much smaller than a lattice does.


class KernelDensity(PlainDensity, ProductEstimator):
    """A double kernel with no covariates, whose response the user calls x."""

    @functools.cached_property  # type: ignore[misc]
    def sample(self) -> Sample:  # type: ignore[override]
        """Only a `deferred` model comes here, when it is first asked for more than a query."""
        bare = self.queried.sample
        with jax.core.eval_context():
            return to_device(surveyed(to_host(bare)), home(bare))

    def deferred(self) -> Self:
        """Its sample is bare, which is all that a query needs at a given bandwidth."""
        model = copy.copy(self)
        del vars(model)["sample"]
        vars(model)["_queried"] = self
        return model

    def raster(self, points: Points) -> Array | None:
        """A concrete model's density, if the points form a grid and the job is large."""
        host, n = to_host(self), padded_size(len(self.sample))
        normal = set(host.columns()) == {Gaussian()} and host.sample.valid
        if not (normal and self.lattice(RASTER_GAIN * padded_count(len(points)) * n)):
            return None
        sample, basis = host.sample, host.sample.y.basis
        at = (np.add(points.values, points.rest, dtype=float) - basis["centre"]) / basis["scale"]
        found = raster.density(sample.y.values, sample.weights, np.exp(host.params["x"]), at)
        return None if found is None else to_device(found / basis["scale"].prod(), home(self))

    def factors(self) -> Factors:
        return Factors(self.kernel("x").columns([]), self.kernel("x"))


@usual_modes()
def kernel_density(
    x: Data,
    *,
    matrix: Data = None,
    widths: Data = None,
    boundary: str = "tilted",
    **options: Unpack[Options],
) -> KernelDensity | VariableDensity:
    """The density of x: f(x) = Σ K(x − Xᵢ) / n.

    `bandwidths` has the key "x". Its queries take no y: `pdf(model, x)`, `quantile(model, q)`.

    `matrix` is the covariance of a Gaussian kernel. Tuning keeps its correlations. `widths` has a
    factor for each row's bandwidths. With "neighbours", that is a tuned power of the distance to
    the nearest rows.

    At a bound of the `support`, kernels are mirrored back. Their images are "tilted" to continue
    the density's slope there, or with `boundary="reflection"` left as they are.

    >>> import jaxcde as cde
    >>> print(f"{cde.pdf(cde.kernel_density([-1, 1], bandwidths={'x': 1}), 0):.4f}")
    0.2420
    """
    settings = read_settings(KernelDensity, options)
    support = support_for(settings.kernel, options.get("support"))
    side = Side(x, "x", options.get("kinds"), options.get("levels"), support, varied=True)
    options = options if matrix is None else options | {"infer": False}
    tilted = choose("boundary", boundary, ("tilted", "reflection")) == "tilted"

    def make(sample: Sample, options: Any) -> KernelDensity | VariableDensity:
        # Levels have no neighbours to follow.
        moot = isinstance(widths, str) and all(column.levels for column in sample.y.columns)
        if matrix is None and (widths is None or moot):
            return assemble(KernelDensity, sample, settings, options, tilted=tilted).checked()
        return variable_density(sample, settings, options, matrix, widths, tilted)

    given: Any = options.get("bandwidths")
    fixed = isinstance(given, Mapping) and list(given) == ["x"]
    fixed = fixed and not isinstance(given["x"], Mapping | None) and set(options) <= PLAIN_OPTIONS
    fixed &= matrix is None and widths is None
    sample = read_bare(None, side._replace(any_scale=fixed), options)
    if fixed and len(sample) > MANY_ROWS and plain(sample, given):
        return make(sample, options).deferred()  # type: ignore[union-attr]
    return as_recorded(KernelDensity, make, surveyed(sample), options)
