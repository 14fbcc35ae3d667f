"""The copula density on its own."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxcde.data.columns import Column
from jaxcde.data.reading import read
from jaxcde.distributions.corrections import Normalised, Positive
from jaxcde.distributions.density import Density
from jaxcde.engine.arrays import blank, real, rearranged
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import over_items, padded, program
from jaxcde.engine.shapes import Data, Responses, Values
from jaxcde.engine.tiles import map_items
from jaxcde.estimators.quantile_copula import QuantileCopula
from jaxcde.estimators.recorded import Recorded
from jaxcde.model import Model, check_model, runnable


@usual_modes()
def copula_density(
    model: Model, u: Data, v: Data, grid: bool = False
) -> Float[Array, "*m"] | Float[Array, "*m k"]:
    """The factor c(u, v) of a `quantile_copula`, at points of the unit square.

    In the raw form with one covariate it is the published Σ K(u, Uᵢ) K(v, Vᵢ) / n. Otherwise it is
    the density of v given u. u and v pair up as x and y do in `pdf`.

    >>> import jaxcde as cde
    >>> model = cde.quantile_copula([1, 2, 3, 4], [1, 2, 4, 3])
    >>> bool(cde.copula_density(model, 0.1, 0.1) > cde.copula_density(model, 0.1, 0.9))
    True
    """
    check_model(model)
    model = model.rest if isinstance(model, Recorded) else model
    sample = model.sample
    smooth = all(column.continuous for column in sample.x.columns + sample.y.columns)
    if not isinstance(model, QuantileCopula) or not smooth:
        raise ValueError("model must be a quantile_copula of continuous columns.")
    sides, shapes = [], []
    for data, name, block in ((u, "u", sample.x), (v, "v", sample.y)):
        frame = read(data, name, [Column()] * block.width)
        sides.append(frame.encode([Column()] * block.width, name).astype(real()))
        shapes.append(() if len(frame.shape) == (block.width > 1) else (frame.length,))
    (u, v), (m, k) = sides, map(len, sides)
    if grid or 1 in (m, k):
        shape = (m * k,) if all(shapes) and not grid else shapes[0] + shapes[1]
        values = over_items(lambda u: _copula_density(runnable(model), u, padded(v)), u)
        return rearranged(lambda a: a[:, :k].reshape(shape), values)
    if m != k:
        raise ValueError(f"u and v have {sorted([m, k])} rows. Pass as many of each, or grid=True.")
    values = over_items(lambda both: _copula_density(runnable(model), *both), (u, v[:, None]))
    return rearranged(lambda a: a[:, 0], values)


@program()
def _copula_density(
    model: QuantileCopula, u: Float[Array, "m d"], v: Float[Array, "*m k q"]
) -> Array:
    copula = model.in_v(model.factors())

    def at(u: Array, v: Responses) -> Values:
        density: Density = copula(u, model.sample.probabilities, {})
        if model.signed and model.settings.form != "raw":
            density = Normalised(Positive(density)) if model.proper else Positive(density)
        return blank(
            density.pdf(v) * ((u >= 0) & (u <= 1)).all(), jnp.isnan(u).any() | ~model.sample.valid
        )

    if v.ndim == 2:
        return map_items(lambda point: at(point, v), u, model.cost // 16)
    return map_items(lambda pair: at(*pair), (u, v), model.cost)
