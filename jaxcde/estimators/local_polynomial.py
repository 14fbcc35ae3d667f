"""The local polynomial estimator of Fan, Yao and Tong."""

from typing import Any, Unpack

import jax.numpy as jnp
from jax import Array

from jaxcde.engine.pytree import static
from jaxcde.engine.term import Term
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.laws.corrections import with_tail
from jaxcde.laws.mixture import Mixture
from jaxcde.smoothing.conditional import Conditional, Floors, Formula
from jaxcde.smoothing.options import Options, assemble, check_names, read_sample, read_settings
from jaxcde.smoothing.polynomial import ONE_PASS_TERMS, LocalFit, check_degree


class LocalPolynomial(Conditional):
    degree: int = static()

    @property
    def signed(self) -> bool:
        return self.degree > 0 or super().signed

    def envelope(self) -> Conditional:
        return DoubleKernel(self.sample, self.params, self.held, None, self.settings).envelope()

    def formula(self) -> Formula:
        fit, y = LocalFit(self.sample, self.window("x"), self.degree), self.window("y")
        domain, signed = self.domain(y), self.signed
        mass = y.mass() if self.proper and not signed else None

        def law(point: Array, shares: Array, floors: Floors) -> Mixture:
            weights = fit.weights(point, shares)
            weights = weights if mass is None else weights.shares(mass)
            return Mixture(weights, y.widened(floors.get("y")), domain, signed)

        return law

    def formula_left_out(self, robust: bool) -> Array:
        fit, y = LocalFit(self.sample, self.window("x"), self.degree), self.window("y")
        simple = isinstance(y.mass(), float) and not super().signed
        if not (simple and self.degree and fit.size <= ONE_PASS_TERMS):
            return super().formula_left_out(robust)
        y = y.widened(self.floors(robust).get("y"))

        def target(query: Any, row: Any) -> list[Term]:
            return [y.pair(query, row)]

        sides = y.query(y.data), y.rows()
        ((fitted, plain),) = fit.left_out(target, sides, [y], robust, self.settings.engine)
        scores = with_tail(fitted.log(), plain.log()) if self.proper else fitted.log()
        return scores + jnp.asarray(y.norm(y.data).score)


def local_polynomial(
    x: Any, y: Any, *, degree: int = 1, **options: Unpack[Options]
) -> LocalPolynomial:
    """The intercept of a polynomial in x, fitted to K(y − Yᵢ) by weighted least squares.

    The raw form may be negative, and `form="positive"` is the constrained estimator. The proper
    form adds 1% of the double kernel to that, so that it is never zero, and normalises the sum.
    `bandwidths` has the keys "x" and "y". See `Options` for the rest.

    >>> import jaxcde as cde
    >>> model = cde.local_polynomial([0, 1, 2, 3], [0, 2, 4, 6], form="raw")
    >>> print(f"{cde.mean(model, 0.5):.3f}")
    1.000
    """
    check_names(options)
    settings = read_settings(options)
    sample = read_sample(x, y, options, settings)
    degree = check_degree(degree, sample)
    return assemble(LocalPolynomial, sample, settings, options, degree=degree).checked()
