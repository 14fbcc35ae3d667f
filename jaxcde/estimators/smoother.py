"""A model whose parameters are one bandwidth for each column, and perhaps a `shape`."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.engine.arrays import namespace, to_device, to_host
from jaxcde.engine.devices import home
from jaxcde.engine.dispatch import searched_rows
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Covariates, Params, Scalar
from jaxcde.engine.term import Term
from jaxcde.estimators.bandwidth import Bandwidth, column_kernels
from jaxcde.kernels import NAMED, ColumnKernel, HigherOrder, Kernel
from jaxcde.kernels.product import ProductKernel
from jaxcde.model import Model, SearchSpace, brief

SHAPE_LIMIT = 8.0
FINE_PENALTY = 10  # Nats, for a squared log of the factor by which a kernel is too narrow.
NARROWER = {"x": 8}  # A restart divides the bandwidths by this, or else by 3.
APART = -12.0  # The parameter at which a category is hardly smoothed.


@dataclasses.dataclass(frozen=True)
class Settings:
    kernel: ColumnKernel
    y_kernel: ColumnKernel
    form: str
    fallback: str
    engine: str


class Smoother(Model):
    held: dict[str, Array]  # Parameters that no search moves.
    clip: Scalar | None
    settings: Settings = static()

    refused: ClassVar[tuple[str, ...]] = ()  # The options that it does not take.
    response_key: ClassVar[str] = "y"  # The bandwidth of y's marginal density.
    takes_spans: ClassVar[bool] = False  # Whether it scores a row by `sample.spans`.
    warp_gain: ClassVar[float] = 0.4  # The nats a row for which `fit` warps y.
    warps_margin: ClassVar[bool] = False  # Whether that serves y's own density, and not its noise.

    @property
    def clips(self) -> bool:
        """Without `clip`, only an empty window is sparse, and that gives the marginal by itself."""
        return self.clip is not None or self.settings.fallback != "marginal"

    @property
    def takes_censoring(self) -> bool:
        return self.takes_spans

    def rule(self, dimensions: Any = None) -> Any:
        """The normal reference rule for so many smooth columns, by default all of the sample's."""
        if dimensions is None:
            dimensions = sum(not c.levels for c in self.sample.x.columns + self.sample.y.columns)
        return (4 / 3) ** 0.2 * self.sample.size ** (-1 / (4 + dimensions))

    def for_x(self, kernel: ColumnKernel, rule: Any) -> Bandwidth:
        return Bandwidth(column_kernels(self.sample.x, kernel), self.sample.x, rule, 1 / 4)

    def for_y(self, kernel: ColumnKernel, rule: Any) -> Bandwidth:
        return Bandwidth(column_kernels(self.sample.y, kernel), self.sample.y, rule, 1 / 2)

    def keys(self) -> dict[str, Bandwidth]:
        """What each key of `bandwidths` smooths."""
        rule = self.rule()
        return {
            "x": self.for_x(self.settings.kernel, rule),
            "y": self.for_y(self.settings.y_kernel, rule),
        }

    def shape(self) -> dict[str, Any]:
        """Any further parameters, without units, at their starting values: `params["shape"]`."""
        return {}

    def kernel(self, key: str) -> ProductKernel:
        """The product kernel around each row, at the bandwidths of that key."""
        bandwidth = self.keys()[key]
        return ProductKernel(
            bandwidth.kernels, (self.params | self.held)[key], bandwidth.block.values
        )

    def neighbourhood(self) -> ProductKernel:
        """The kernel in the covariates' own units."""
        return self.kernel("x")

    def nearby(self, x: Covariates) -> tuple[Scalar, Scalar]:
        """The density of the covariates at x, and the fraction of the rows that lie near it."""
        kernel = self.neighbourhood()
        total = kernel.near(x).times(Term(0.0, self.sample.probabilities)).sum()
        centre = dataclasses.replace(kernel, data=x[None]).near(x)
        return total.times(kernel.norm(x)).value(), total.value() / centre.value().sum()

    def in_units(self) -> dict[str, Any]:
        """`bandwidths`, in float64 if they are concrete."""
        model, out = to_host(self), {}
        for key, bandwidth in model.keys().items():
            params = (model.params | model.held)[key].astype(float)
            values = namespace(model).where(model.sample.valid, bandwidth.in_units(params), np.nan)
            out[key] = values[0] if len(values) == 1 else values
        return out | {key: value for key, value in model.params.items() if key == "shape"}

    @property
    def bandwidths(self) -> dict[str, Any]:
        return to_device(self.in_units(), home(self))

    @property
    def basis(self) -> dict[str, Any]:
        """What else fixes the meaning of `bandwidths`, as the option of that name takes it."""
        return {"x": self.sample.x.basis, "y": self.sample.y.basis}

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's own keywords."""
        return {name: getattr(self, name) for name in own_fields(type(self))}

    def _tuned(self) -> dict[str, Bandwidth]:
        return {key: bandwidth for key, bandwidth in self.keys().items() if key in self.params}

    def penalty(self) -> Scalar:
        short = [bandwidth.floor - self.params[key] for key, bandwidth in self._tuned().items()]
        return FINE_PENALTY * (jnp.maximum(jnp.concatenate(short), 0) ** 2).sum()

    def with_kernels(self, change: Any) -> Self:
        settings = self.settings
        kernels = {"kernel": change(settings.kernel), "y_kernel": change(settings.y_kernel)}
        return self.replace(settings=dataclasses.replace(settings, **kernels))

    @property
    def large(self) -> bool:
        """Whether "auto" spares it an exact sum over all pairs."""
        return self.settings.engine == "auto" and len(self.sample) > searched_rows()

    def search_space(self) -> SearchSpace:
        tuned, xp = self._tuned(), namespace(self)

        def tree(values: dict[str, Any], shape: float) -> Params:
            return jax.tree.map(lambda _: shape, self.params) | values

        low, high = (
            {key: np.array([k.limits()[end] for k in b.kernels]) for key, b in tuned.items()}
            for end in (0, 1)
        )
        collapsed = {key: low[key] + 1e-3 for key in low}
        smooth = {
            key: np.array([not c.levels for c in b.block.columns]) for key, b in tuned.items()
        }
        # The rule of thumb hides fine structure, so narrow kernels and categories kept apart.
        narrow = {
            key: xp.maximum(self.params[key] - math.log(NARROWER.get(key, 3)), b.floor)
            for key, b in tuned.items()
        }
        categories = [k for k, column in enumerate(self.sample.x.columns) if column.levels][:4]
        apart = [
            {"x": xp.where(np.arange(self.sample.x.width) == k, APART, self.params["x"])}
            for k in categories
        ]
        surrogate = self.with_kernels(_continuous)
        return SearchSpace(
            low=tree(low, -SHAPE_LIMIT),
            high=tree(high, SHAPE_LIMIT),
            collapsed=tree(
                {key: np.where(smooth[key], collapsed[key], -np.inf) for key in low}, -np.inf
            ),
            reference=tree({key: bandwidth.start for key, bandwidth in tuned.items()}, 0.0),
            restarts=[self.params | start for start in (narrow, *apart)],
            surrogate=surrogate,
            batch_surrogate=surrogate,
            batched=self.large,
            floor=tree(
                {key: xp.maximum(low[key], b.floor) for key, b in tuned.items()}, -SHAPE_LIMIT
            ),
        )

    def details(self) -> list[str]:
        return [
            f"bandwidth {key}: " + brief([f"{h:.3g}" for h in np.atleast_1d(value)])
            for key, value in self.in_units().items()
            if key != "shape"
        ]


def own_fields(kind: type[Smoother]) -> list[str]:
    inherited = {field.name for field in dataclasses.fields(Smoother)}  # type: ignore[arg-type]
    return [field.name for field in dataclasses.fields(kind) if field.name not in inherited]  # type: ignore[arg-type]


def _continuous(kernel: ColumnKernel) -> ColumnKernel:
    """A kernel with a jump has a stepwise loss, so one of the same spread stands in for it."""
    if not isinstance(kernel, Kernel) or kernel.smooth:
        return kernel
    smooth: Any = NAMED["epanechnikov"]
    return HigherOrder(smooth, kernel.order) if isinstance(kernel, HigherOrder) else smooth
