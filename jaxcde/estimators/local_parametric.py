"""The local parametric estimator of Hyndman and Yao."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.linear import dot, inverse
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import padded_size
from jaxcde.engine.pytree import static
from jaxcde.engine.roots import invert
from jaxcde.engine.shapes import Covariates, Data, PerRow, Response, Responses, Scalar, Values
from jaxcde.engine.term import CAP, safe_log
from jaxcde.estimators.base import Estimator, Floors, Formula
from jaxcde.estimators.local_polynomial import LocalPolynomial
from jaxcde.estimators.options import Options
from jaxcde.model import SearchSpace
from jaxcde.sums.polynomial import LocalFit

Link = Callable[[Array], Array]
STEPS, ROUGH_STEPS = 40, 14  # In float32. Only fits far out in the tails take many.
JUMPS = 0.03  # Nats in all. The loss jumps by as much where a fit moves to another minimum.
TRUST = 10  # Newton's step may be so many times as long as Gauss's.
RIDGE = 1e-5  # Where one row holds all the mass, the best slope would be infinite.


def fit_link(
    link: Link, weights: Array, basis: Array, targets: Array, level: Array, steps: int
) -> Array:
    """link(θ₀)/level, for the θ that minimises Σ weights * (targets − link(θ·basis)/level)²."""
    size, shrink = len(basis), RIDGE * (np.arange(len(basis)) > 0)
    products = (weights * basis[:, None] * basis).reshape(size * size, -1)

    def curve(eta: Array) -> Array:
        eta = jnp.clip(eta, -30, 15)
        return jnp.exp(eta) if link is jnp.exp else link(flat + eta) / level

    if link is not jnp.exp:
        flat = invert(lambda t: safe_log(link(t)), jnp.log(level), 0.0, -60.0, 60.0, 1.0)
        flat = lax.stop_gradient(flat)

    def with_slope(eta: Array) -> tuple[Array, Array]:
        return jax.jvp(curve, (eta,), (jnp.ones_like(eta),))

    def evaluate(theta: Array) -> tuple[Array, Array, Array]:
        eta = sum(map(jnp.multiply, theta, basis))
        (fitted, slope), (_, bend) = jax.jvp(with_slope, (eta,), (jnp.ones_like(eta),))
        error = fitted - targets
        loss = dot(error * error, weights) + (shrink * theta * theta).sum()
        gradient = dot(error * slope, products[:size].T) + shrink * theta
        plain, more = (dot(a, products.T).reshape(size, size) for a in (slope**2, error * bend))
        return loss, gradient, jnp.stack([plain + more, plain]) + jnp.diag(shrink)

    def descend(_: Any, start: Array) -> Array:
        """Newton's step where that leads downhill, and else Gauss's. It is halved if it harms."""

        def advance(state: tuple) -> tuple:
            theta, step, least, _, count = state
            loss, gradient, curvatures = evaluate(theta + step)
            better = loss <= least * (1 + 16 * epsilon())
            newton, gauss = -(inverse(curvatures) * gradient).sum(-1)
            trusted = (newton @ gradient < 0) & (abs(newton).max() < TRUST * abs(gauss).max())
            fresh = jnp.where(trusted, newton, gauss)
            fresh /= jnp.maximum(abs(fresh).max() / 2, 1)
            theta, step = jnp.where(better, theta + step, theta), jnp.where(better, fresh, step / 2)
            # Newton's error is about the square of its last step.
            settled = abs(step).max() < epsilon() ** jnp.where(better & trusted, 0.3, 0.55)
            settled |= better & (-fresh @ gradient < epsilon() * loss)
            return theta, step, jnp.where(better, loss, least), settled, count + 1

        theta, step, _, settled, _ = lax.while_loop(
            lambda state: ~state[3] & (state[4] < steps * (1 if epsilon() > 1e-10 else 5)),
            advance,
            (start, start, jnp.inf, False, 0),
        )
        return theta + settled * step

    def tangent(linear: Any, vector: Array) -> Array:
        return (inverse(jax.jacfwd(linear)(jnp.zeros(size))) * vector).sum(1)

    return curve(lax.custom_root(lambda t: evaluate(t)[1], jnp.zeros(size), descend, tangent)[0])


class Parametric(Density):
    """The double kernel's density, times the ratio that the fitted curve gives at the query."""

    chunk = 64

    def __init__(self, plain: Mixture, basis: Array, link: Link, capped: bool) -> None:
        self.plain, self.basis, self.link, self.capped = plain, basis, link, capped
        self.domain, self.compact = plain.domain, plain.compact

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        steps = ROUGH_STEPS if rough else STEPS
        return jnp.exp(self.over(lambda point: self.log_density(point, steps), points))

    def log_density(self, point: Response, steps: int = STEPS) -> Scalar:
        kernel = self.plain.kernel
        near, mean = kernel.near(point), self.plain.terms.times(kernel.near(point)).sum()
        empty = mean.factor <= 0
        log_mean = jnp.where(empty, 0, mean.log())
        targets = jnp.exp(jnp.minimum(near.score - log_mean, CAP / 2)) * near.factor
        # The link sees the kernel without its units: a number up to 1, which is halved.
        level = jnp.exp(jnp.clip(log_mean, -20, 0)) / 2
        ratio = fit_link(self.link, self.plain.weights, self.basis, targets, level, steps)
        score = log_mean + jnp.log(ratio)
        # An extrapolated curve can explode, but no mean of kernels exceeds their peak.
        score = jnp.minimum(score, 1.0) if self.capped else score
        return jnp.where(empty, -jnp.inf, score) + kernel.norm(point).log()


class _ByName(NamedTuple):
    function: Any

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"{self.function.__module__}:{self.function.__qualname__}",)


class LocalParametric(LocalPolynomial):
    link: Link = static()
    normalised_rows = 24

    @property
    def normalised_cells(self) -> int:
        """Each takes a fit, so a small sample's wide kernels get no more than they need."""
        return min(round(3.5 * padded_size(len(self.sample)) ** 0.5), super().normalised_cells)

    def __getstate__(self) -> dict[str, Any]:
        """A jitted link such as `jnp.exp` cannot be pickled, but its name can."""
        jitted = isinstance(self.link, jax.stages.Wrapped)
        return super().__getstate__() | {"link": _ByName(self.link) if jitted else self.link}

    @property
    def signed(self) -> bool:
        return True

    @property
    def closed_forms(self) -> set[str]:
        return set()

    @property
    def binnable(self) -> bool:
        return False

    def checked(self) -> Self:
        if self.settings.kernel.signed or self.settings.y_kernel.signed:
            raise ValueError(
                "kernel must not be negative for local_parametric. Pass one of order 2."
            )
        with jax.ensure_compile_time_eval():
            values = self.link(jnp.linspace(-5, 5, 11)) if callable(self.link) else None
            if values is None or not ((values > 0).all() and (jnp.diff(values) > 0).all()):
                raise ValueError("link must be a positive, increasing function, such as jnp.exp.")
        return super().checked()

    def search_space(self) -> SearchSpace:
        return super().search_space()._replace(noise=JUMPS / padded_size(len(self.sample)))

    def formula(self) -> Formula:
        fit, y = LocalFit(self.sample, self.kernel("x"), self.degree), self.kernel("y")
        domain, capped = domain_of(y, self.sample.live), self.settings.form != "raw"

        def at(x: Covariates, sampling: PerRow, floors: Floors) -> Parametric:
            weights, offsets = fit.design(x, sampling)
            widths = (jnp.exp(jnp.minimum(self.params["x"][k], 0)) for k in fit.columns)
            offsets = [jnp.clip(offset / width, -8, 8) for offset, width in zip(offsets, widths)]
            basis = jnp.stack([jnp.ones(len(sampling)), *fit.monomials(offsets)])
            plain = Mixture(weights, y.widened(floors.get("y")), domain, False)
            return Parametric(plain, basis, self.link, capped)

        return at

    formula_left_out = Estimator.formula_left_out


@usual_modes()
def local_parametric(
    x: Data, y: Data, *, degree: int = 1, link: Link = jnp.exp, **options: Unpack[Options]
) -> LocalParametric:
    """link(θ₀), where link(polynomial in x) is fitted to K(y − Yᵢ) by weighted least squares.

    `link` is any positive, increasing, elementwise JAX function. Each value takes a small
    nonlinear fit, so this is by far the slowest estimator. `bandwidths` has the keys "x" and "y".
    See `Options` for the rest.

    >>> import jaxcde as cde
    >>> model = cde.local_parametric([0, 1, 2, 3], [0, 2, 1, 3], link=jax.nn.softplus)
    >>> print(f"{cde.cdf(model, 1.5, 1.5):.2f}")
    0.50
    """
    return LocalParametric.build(x, y, degree=degree, link=link, **options)
