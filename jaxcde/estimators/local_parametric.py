"""The local parametric estimator of Hyndman and Yao."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, Self, Unpack

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.linear import inverse
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.pytree import static
from jaxcde.engine.roots import invert
from jaxcde.engine.shapes import Covariates, Data, PerRow, Response, Scalar
from jaxcde.engine.term import CAP, safe_log
from jaxcde.estimators.base import Estimator, Floors, Formula
from jaxcde.estimators.local_polynomial import LocalPolynomial
from jaxcde.estimators.options import Options
from jaxcde.sums.polynomial import LocalFit

Link = Callable[[Array], Array]
RIDGE = 1e-5  # Where one row holds all the mass, the best slope would be infinite.


def fit_link(link: Link, weights: Array, basis: Array, targets: Array, level: Array) -> Array:
    """link(θ₀)/level, for the θ that minimises Σ weights * (targets − link(θ·basis)/level)²."""
    size = len(basis)
    first = jnp.eye(size)[0]
    flat = invert(lambda t: safe_log(link(t)), jnp.log(level), 0.0, -60.0, 60.0, 1.0)
    flat = lax.stop_gradient(flat)

    def curve(eta: Array) -> Array:
        return link(flat + jnp.clip(eta, -30, 15)) / level

    def evaluate(theta: Array) -> tuple[Array, Array, Array]:
        eta = (theta[:, None] * basis).sum(0)
        fitted, slope = jax.jvp(curve, (eta,), (jnp.ones_like(eta),))
        error, shrink = fitted - targets, RIDGE * (1 - first)
        loss = (weights * error * error).sum() + (shrink * theta * theta).sum()
        gradient = (weights * error * slope * basis).sum(1) + shrink * theta
        curvature = ((weights * slope * slope * basis)[:, None] * basis).sum(2) + jnp.diag(shrink)
        return loss, gradient, curvature

    def descend(_: Any, start: Array) -> Array:
        """Gauss-Newton, with a step that is halved until it does no harm."""

        def advance(state: tuple) -> tuple:
            theta, step, least, count = state
            loss, gradient, curvature = evaluate(theta + step)
            better = loss <= least * (1 + 16 * epsilon())
            fresh = -(inverse(curvature) * gradient).sum(1)
            fresh /= jnp.maximum(jnp.abs(fresh).max() / 2, 1)
            return (
                jnp.where(better, theta + step, theta),
                jnp.where(better, fresh, step / 2),
                jnp.where(better, loss, least),
                count + 1,
            )

        def unsettled(state: tuple) -> Array:
            moving = jnp.abs(state[1]).max() > epsilon() ** 0.55
            return (state[3] == 0) | (moving & (state[3] < (40 if epsilon() > 1e-10 else 200)))

        return lax.while_loop(unsettled, advance, (start, start, jnp.inf, 0))[0]

    def tangent(linear: Any, vector: Array) -> Array:
        return (inverse(jax.jacfwd(linear)(jnp.zeros(size))) * vector).sum(1)

    return curve(lax.custom_root(lambda t: evaluate(t)[1], jnp.zeros(size), descend, tangent)[0])


class Parametric(Density):
    """The double kernel's density, times the ratio that the fitted curve gives at the query."""

    def __init__(self, plain: Mixture, basis: Array, link: Link, capped: bool) -> None:
        self.plain, self.basis, self.link, self.capped = plain, basis, link, capped
        self.domain, self.compact = plain.domain, plain.compact

    def log_density(self, point: Response) -> Scalar:
        kernel = self.plain.kernel
        near, mean = kernel.near(point), self.plain.terms.times(kernel.near(point)).sum()
        empty = mean.factor <= 0
        log_mean = jnp.where(empty, 0, mean.log())
        targets = jnp.exp(jnp.minimum(near.score - log_mean, CAP / 2)) * near.factor
        # The link sees the kernel without its units: a number up to 1, which is halved.
        level = jnp.exp(jnp.clip(log_mean, -20, 0)) / 2
        ratio = fit_link(self.link, self.plain.weights, self.basis, targets, level)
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
