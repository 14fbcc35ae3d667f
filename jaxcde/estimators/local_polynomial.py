"""The local polynomial estimator of Fan, Yao and Tong."""

from typing import Any, Self, Unpack

import jax.numpy as jnp
from jax import Array

from jaxcde.distributions.corrections import with_tail
from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Covariates, Data, PerRow, Rows
from jaxcde.engine.term import Term
from jaxcde.estimators.base import Estimator, Floors, Formula
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.estimators.options import Options
from jaxcde.sums.exact import LeftOut
from jaxcde.sums.polynomial import ONE_PASS_TERMS, LocalFit, check_degree


class LocalPolynomial(Estimator):
    degree: int = static()

    @property
    def signed(self) -> bool:
        return self.degree != 0 or super().signed

    @property
    def closed_forms(self) -> set[str]:
        return {"expect"} if self.settings.form == "raw" or not self.signed else set()

    def checked(self) -> Self:
        return super().checked().replace(degree=check_degree(self.degree, self.sample))

    def envelope(self) -> Estimator:
        return DoubleKernel(self.sample, self.params, self.held, None, self.settings).envelope()

    def formula(self) -> Formula:
        fit, y = LocalFit(self.sample, self.kernel("x"), self.degree), self.kernel("y")
        domain, signed = domain_of(y, self.sample.live), self.signed
        mass = y.mass() if self.proper and not signed else None

        def at(x: Covariates, sampling: PerRow, floors: Floors) -> Mixture:
            weights = fit.weights(x, sampling)
            weights = weights if mass is None else weights.normalised(mass)
            return Mixture(weights, y.widened(floors.get("y")), domain, signed)

        return at

    def formula_left_out(self, rows: Rows | None, robust: bool) -> Array:
        fit, y = LocalFit(self.sample, self.kernel("x"), self.degree), self.kernel("y")
        simple = isinstance(y.mass(), float) and not super().signed
        if not (simple and self.degree and fit.size <= ONE_PASS_TERMS):
            return super().formula_left_out(rows, robust)
        sums = LeftOut(self.sample, rows, robust, self.settings.engine)
        points, y = sums.pick(y.data), y.widened(self.floors(rows, robust).get("y"))

        def target(query: Any, row: Any) -> list[Term]:
            return [y.pair(query, row)]

        sides = y.query(points), y.rows()
        ((fitted, plain),) = fit.left_out(target, sides, [y], sums)
        scores = with_tail(fitted.log(), plain.log()) if self.proper else fitted.log()
        return scores + jnp.asarray(y.norm(points).score)


@usual_modes()
def local_polynomial(
    x: Data, y: Data, *, degree: int = 1, **options: Unpack[Options]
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
    return LocalPolynomial.build(x, y, degree=degree, **options)
