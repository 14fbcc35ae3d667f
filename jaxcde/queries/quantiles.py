"""Points of the response: quantiles, draws, modes and regions."""

from collections.abc import Sequence

from jax import Array
from jaxtyping import Float

from jaxcde.distributions.distribution import Modes, Region, Regions
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data
from jaxcde.model import Model
from jaxcde.queries.exact import exact, with_last


@usual_modes()
def quantile(model: Model, x: Data, q: Data = None) -> Float[Array, "*m"] | Float[Array, "*m k"]:
    """The y at which `cdf` reaches each level in q, with shape (m, k).

    It is not clamped to the data, and it differentiates implicitly. A raw form answers for its
    positive part, normalised.
    """
    distribution, q = with_last(model, x, q)
    return distribution.quantile(q)


@usual_modes()
def sample(
    key: Array, model: Model, x: Data = None, shape: int | Sequence[int] = ()
) -> Float[Array, "..."]:
    """Draws of y given each x, with shape (*shape, m), and a last axis for a vector y."""
    return exact(model, x).sample(key, shape)


@usual_modes()
def modes(model: Model, x: Data = None, max_count: int = 8) -> Modes:
    """The local maxima of the density given x, and their number.

    If there are more than `max_count`, the highest are returned. A bump under a millionth of the
    highest does not count. For a vector y that is a thousandth, and two maxima with no valley
    between them count once.
    """
    return exact(model, x).modes(max_count)


@usual_modes()
def hdr(model: Model, x: Data, level: Data = None, max_count: int = 8) -> Regions | Region:
    """The highest-density region: the shortest union of intervals with a mass of `level`.

    Several levels add an axis after x's. If the count exceeds `max_count`, the last interval spans
    the rest: ask again with more. For a vector y it is a `Region`: a `threshold` on the density,
    and the test `contains(y)`.
    """
    distribution, level = with_last(model, x, level)
    return distribution.hdr(level, max_count)
