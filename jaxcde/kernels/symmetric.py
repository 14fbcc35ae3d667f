"""Kernels of the distance between two points."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc
from jaxtyping import Float

from jaxcde.engine.arrays import epsilon
from jaxcde.engine.term import Term
from jaxcde.kernels.base import ColumnKernel, legendre

PANELS = 1024


class Kernel(ColumnKernel):
    """K((point − datum)/h)/h. A subclass gives `shape` and `reach`, and the rest follows.

    >>> class Cosine(Kernel):
    ...     reach = 1.0
    ...
    ...     def shape(self, z):
    ...         return jnp.cos(jnp.pi * z / 2)
    >>> round(Cosine().sd, 4)
    0.4352
    """

    reach = 1.0
    compact = True

    def shape(self, z: Float[Array, "*points"]) -> Float[Array, "*points"]:
        """The kernel at bandwidth 1, up to a constant. Beyond `reach` it is taken to be zero."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `shape(self, z)`.")

    def term(self, z: Any) -> Term:
        inside = jnp.abs(z) <= self.reach
        return Term(0.0, jnp.where(inside, self.shape(jnp.where(inside, z, 0)), 0.0))

    def shape64(self, z: np.ndarray) -> np.ndarray:
        with jax.ensure_compile_time_eval(), jax.enable_x64(True):
            return np.asarray(self.term(jnp.asarray(z)).value())

    @functools.cached_property
    def smooth(self) -> bool:
        """Whether the kernel is continuous, so that gradients see its edges move."""
        centre, edge = self.shape64(np.array([0.0, self.reach]))
        return bool(edge < 1e-3 * centre)

    def checked(self) -> Self:
        if not 0 < self.reach < math.inf:
            raise ValueError(f"A kernel's reach must be positive and finite, not {self.reach}.")
        values = self.shape64(np.linspace(-self.reach, self.reach, 200)[1:-1])
        if not (np.all(values >= 0) and values.any() and np.allclose(values, values[::-1])):
            raise ValueError(
                "A kernel of your own must be symmetric, finite and not negative within its "
                "reach. For a kernel with negative parts, use higher_order."
            )
        if not self.compact and values[0] > 1e-6 * values.max():
            raise ValueError(f"The kernel is not negligible at radius={self.reach}. Pass more.")
        return self

    @functools.cached_property
    def _panels(self) -> tuple[np.ndarray, np.ndarray]:
        edges = np.linspace(-self.reach, self.reach, PANELS + 1)
        points, weights = legendre(edges[:-1], edges[1:], 6)
        return points, weights * self.shape64(points)

    @functools.cached_property
    def area(self) -> float:
        return float(self._panels[1].sum())

    def moment(self, power: int) -> float:
        """∫ zᵖ K(z) dz at bandwidth 1."""
        points, masses = self._panels
        return float((points**power * masses).sum()) / self.area

    @functools.cached_property
    def roughness(self) -> float:
        """∫ K(z)² dz at bandwidth 1."""
        points, masses = self._panels
        return float((self.shape64(points) * masses).sum()) / self.area**2

    @functools.cached_property
    def sd(self) -> float:  # type: ignore[override]
        return math.sqrt(self.moment(2))

    def query(self, point: Array, h: Array) -> Any:
        return point, 1 / h

    def pair(self, query: Any, row: Any) -> Term:
        return self.term((query[0] - row) * query[1])

    def norm(self, point: Array, h: Array) -> Term:
        return Term(-jnp.log(h * self.area))

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        return self.integral((point - datum) / h)

    def integral(self, z: Array, power: int = 0) -> Array:
        """∫ tᵖ K(t) dt up to z: whole panels from a table, the last by three more points."""
        points, masses = self._panels
        table = np.r_[0, np.cumsum((points**power * masses).sum(1))]
        step = 2 * self.reach / PANELS
        z = jnp.clip(z, -self.reach, self.reach)
        panel = jnp.clip(jnp.floor((z + self.reach) / step), 0, PANELS - 1)
        t, weights = legendre(panel * step - self.reach, z, 3)
        rest = (weights * t**power * self.term(t).value()).sum(-1)
        return (jnp.asarray(table)[panel.astype(int)] + rest) / self.area

    def nodes(self, datum: Array, h: Array, size: int) -> tuple[Array, Array]:
        if size > 8 or self.signed:  # Each half on its own, for kernels with a corner at 0.
            z, weights = legendre(np.array([-self.reach, 0]), np.array([0, self.reach]), 24)
            z, weights = z.ravel(), (weights * self.shape64(z)).ravel()
        else:  # Gauss's rule for the kernel's own moments.
            moments = np.array([self.moment(k) for k in range(2 * size)])
            index = np.add.outer(np.arange(size), np.arange(size))
            root = np.linalg.inv(np.linalg.cholesky(moments[index]))
            z, vectors = np.linalg.eigh(root @ moments[index + 1] @ root.T)
            weights = vectors[0] ** 2
        points = datum[..., None] + h * z
        return points, jnp.broadcast_to(weights / weights.sum(), points.shape)


@dataclasses.dataclass(frozen=True)
class Gaussian(Kernel):
    reach = 8.0
    compact = False
    mosaic = True
    gridded = True

    def term(self, z: Any) -> Term:
        return Term(-0.5 * z * z)

    def shape64(self, z: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * z * z)

    def query(self, point: Array, h: Array) -> Any:
        return point, -0.5 / (h * h)

    def pair(self, query: Any, row: Any) -> Term:
        # The square is shared with the derivative in the bandwidth.
        distance = query[0] - row
        return Term(distance * distance * query[1])

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        return erfc((datum - point) * (math.sqrt(0.5) / h)) / 2

    @property
    def sd(self) -> float:  # type: ignore[override]
        return 1.0

    @property
    def area(self) -> float:  # type: ignore[override]
        return math.sqrt(2 * math.pi)


@dataclasses.dataclass(frozen=True)
class Polynomial(Kernel):
    """(1 − z²) to a power on [−1, 1]: uniform, Epanechnikov, biweight, triweight."""

    power: int
    mosaic = True

    def term(self, z: Any) -> Term:
        inside = 1 - z * z
        if self.power == 0:  # The window is closed, also after rounding.
            return Term(0.0, (inside >= -64 * epsilon()).astype(inside.dtype))
        inside = jnp.where(inside > 0, inside, jnp.zeros_like(inside))
        return Term(0.0, math.prod([inside] * (self.power - 1), start=inside))

    def shape64(self, z: np.ndarray) -> np.ndarray:
        return (1 - z * z) ** self.power

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        integral = (np.polynomial.Polynomial([1, 0, -1]) ** self.power).integ(lbnd=-1) / self.area
        z = jnp.clip((point - datum) / h, -1, 1)
        value = functools.reduce(lambda a, c: a * z + float(c), integral.coef[::-1], 0 * z)
        return jnp.where(jnp.abs(z) == 1, (z + 1) / 2, value)


@dataclasses.dataclass(frozen=True)
class Triangular(Kernel):
    mosaic = True

    def term(self, z: Any) -> Term:
        inside = 1 - jnp.abs(z)
        return Term(0.0, jnp.where(inside > 0, inside, jnp.zeros_like(inside)))

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        z = jnp.clip((point - datum) / h, -1, 1)
        return 0.5 + z - z * jnp.abs(z) / 2


@dataclasses.dataclass(frozen=True)
class Custom(Kernel):
    function: Callable[[Array], Array]
    radius: float
    logarithmic: bool

    @property
    def reach(self) -> float:  # type: ignore[override]
        return self.radius

    @property
    def compact(self) -> bool:  # type: ignore[override]
        return not self.logarithmic

    def shape(self, z: Array) -> Array:
        return self.function(z)

    def term(self, z: Any) -> Term:
        if self.logarithmic:
            return Term(self.function(z) - self.function(jnp.zeros((), z.dtype)))
        return super().term(z)


@dataclasses.dataclass(frozen=True)
class HigherOrder(Kernel):
    """A kernel times the even polynomial that cancels its moments below `order`."""

    parent: Kernel
    order: int
    signed = True

    def __post_init__(self) -> None:
        for name in ("sd", "reach", "compact", "smooth"):
            object.__setattr__(self, name, getattr(self.parent, name))

    @functools.cached_property
    def _coefficients(self) -> list[float]:
        half = range(self.order // 2)
        moments = [[self.parent.moment(2 * (i + j)) for i in half] for j in half]
        return np.linalg.inv(moments)[0].tolist()

    def term(self, z: Any) -> Term:
        square = jnp.minimum(z * z, 4 * self.reach**2)
        polynomial = sum(c * square**k for k, c in enumerate(self._coefficients))
        return self.parent.term(z).times(Term(0.0, polynomial))


def custom(
    density: Callable[[Array], Array] | None = None,
    *,
    log_density: Callable[[Array], Array] | None = None,
    radius: float | None = None,
) -> Kernel:
    """A kernel of your own, from an elementwise JAX function of z = distance / bandwidth.

    Give `density` for a kernel that is zero beyond `radius` (1 by default), or `log_density` for
    one that is positive everywhere and negligible beyond `radius` (40 by default). It must be
    symmetric and not negative, and need not integrate to 1.

    >>> cosine = custom(lambda z: jnp.cos(jnp.pi * z / 2))
    >>> round(cosine.sd, 4)
    0.4352
    """
    function = density or log_density
    if function is None or (density and log_density):
        raise ValueError("custom takes one of density and log_density.")
    radius = (1.0 if density else 40.0) if radius is None else float(radius)
    return Custom(function, radius, density is None).checked()
