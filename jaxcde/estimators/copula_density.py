"""The copula density on its own."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.ask.points import blank, check_model
from jaxcde.data.columns import Column
from jaxcde.data.reading import read
from jaxcde.engine.arrays import to_device
from jaxcde.engine.tiles import map_items
from jaxcde.estimators.quantile_copula import QuantileCopula
from jaxcde.laws.base import Law
from jaxcde.laws.corrections import Normalised, Positive
from jaxcde.model import Model


def copula_density(model: Model, u: Any, v: Any, grid: bool = False) -> Array:
    """The factor c(u, v) of a `quantile_copula`, at points of the unit square.

    In the raw form with one covariate it is the published Σ K(u, Uᵢ) K(v, Vᵢ) / n. Otherwise it is
    the density of v given u. u and v pair up as x and y do in `pdf`.

    >>> import jaxcde as cde
    >>> model = cde.quantile_copula([1, 2, 3, 4], [1, 2, 4, 3])
    >>> bool(cde.copula_density(model, 0.1, 0.1) > cde.copula_density(model, 0.1, 0.9))
    True
    """
    sample = check_model(model).sample
    smooth = all(column.continuous for column in sample.x.columns + sample.y.columns)
    if not isinstance(model, QuantileCopula) or not smooth:
        raise ValueError("model must be a quantile_copula of continuous columns.")
    sides = []
    for data, name, block in ((u, "u", sample.x), (v, "v", sample.y)):
        table = read(data, name, [Column()] * block.width)
        points = table.encode([Column()] * block.width, name)
        sides.append(points[0] if len(table.shape) == (block.width > 1) else points)
    rows = {len(side) for side in sides if side.ndim == 2} - {1}
    if len(rows) > 1 and not grid:
        raise ValueError(f"u and v have {sorted(rows)} rows. Pass as many of each, or grid=True.")
    return _copula_density(model, *to_device(sides), bool(grid))


@jax.jit(static_argnums=3)
def _copula_density(model: QuantileCopula, u: Array, v: Array, grid: bool) -> Array:
    mend = model.signed and model.settings.form != "raw"
    copula = model.copula(model.x_transform(), model.response()[0])

    def at(u: Array, v: Array) -> Array:
        law: Law = copula(u, model.sample.shares, {})
        if mend:
            law = Normalised(Positive(law)) if model.proper else Positive(law)
        values = law.over(law.density, v.reshape(-1, v.shape[-1])).reshape(v.shape[:-1])
        return blank(values * ((u >= 0) & (u <= 1)).all(), jnp.isnan(u).any() | ~model.sample.valid)

    if u.ndim == 1:
        return at(u, v)
    if grid or v.ndim == 1:
        return map_items(lambda point: at(point, v), u)
    rows = max(len(u), len(v))
    pairs = [jnp.broadcast_to(side, (rows, side.shape[1])) for side in (u, v)]
    return map_items(lambda pair: at(*pair), pairs)
