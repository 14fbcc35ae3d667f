"""The local polynomial estimator of Fan, Yao and Tong."""

from typing import Self, Unpack

import jax
from jax import Array

from jaxcde.distributions.corrections import with_tail
from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Covariates, Data, PerRow, Rows
from jaxcde.estimators.base import Estimator, Floors, Formula
from jaxcde.estimators.binnable import Binnable
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.estimators.options import Options
from jaxcde.sums.exact import LeftOut
from jaxcde.sums.polynomial import ONE_PASS_TERMS, LocalFit, check_degree, terms


class LocalPolynomial(Binnable, Estimator):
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

    @property
    def binnable(self) -> bool:
        """Whether each left-out fit follows from a few sums."""
        masses = jax.eval_shape(lambda: self.kernel("y").mass())
        whole = not (masses.ndim or super().signed)
        return bool(whole and self.degree and terms(self.sample, self.degree) <= ONE_PASS_TERMS)

    def formula_left_out(self, rows: Rows | None, robust: bool) -> Array:
        if not self.binnable:
            return super().formula_left_out(rows, robust)
        fit, y = LocalFit(self.sample, self.kernel("x"), self.degree), self.kernel("y")
        if (histogram := self.sample.histogram) is not None:
            axes = self.smoothings("y")
            fits = fit.binned(self.smoothings("x"), [(axes, histogram.table, histogram.own)])
            norm = sum(axis.log_norms() for axis in axes)
        else:
            sums = LeftOut(self.sample, rows, robust, self.settings.engine)
            points, y = sums.pick(y.data), y.widened(self.floors(rows, robust).get("y"))
            sides, norm = (y.query(points), y.rows()), y.norm(points).score
            fits = fit.left_out(lambda query, row: [y.pair(query, row)], sides, [y], sums)
        ((fitted, plain),) = fits
        return norm + (with_tail(fitted.log(), plain.log()) if self.proper else fitted.log())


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
