"""The density and the distribution function at given points."""

from jax import Array
from jaxtyping import Float

from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data
from jaxcde.model import Model
from jaxcde.queries.exact import with_last


@usual_modes()
def pdf(
    model: Model, x: Data, y: Data = None, grid: bool = False
) -> Float[Array, "*m"] | Float[Array, "*m k"]:
    """The density f(y|x), or the probability of a discrete y.

    x and y pair row by row, and a single row repeats. With `grid`, every x meets every y, giving
    shape (m, k). A `kernel_density` takes no y.
    """
    distribution, y = with_last(model, x, y)
    return distribution.pdf(y, grid)


@usual_modes()
def log_pdf(
    model: Model, x: Data, y: Data = None, grid: bool = False
) -> Float[Array, "*m"] | Float[Array, "*m k"]:
    """The logarithm of `pdf`, which stays finite where that underflows.

    It is -inf where a raw form is not positive.
    """
    distribution, y = with_last(model, x, y)
    return distribution.log_pdf(y, grid)


@usual_modes()
def cdf(
    model: Model, x: Data, y: Data = None, grid: bool = False
) -> Float[Array, "*m"] | Float[Array, "*m k"]:
    """The integral of `pdf` up to y, in every column of a vector, with the same shapes."""
    distribution, y = with_last(model, x, y)
    return distribution.cdf(y, grid)
