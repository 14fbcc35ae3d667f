"""The shapes that signatures name.

n counts training rows, d covariates, q responses, m values of x and k values of y.
"""

from typing import Any, TypeAlias

from jax import Array
from jaxtyping import Bool, Float, Int

Data: TypeAlias = Any  # As users hold it: an array, a list, a dictionary, a series or a frame.
Params: TypeAlias = Any  # A pytree laid out as `model.params` is.
Scalar: TypeAlias = Float[Array, ""]
Flag: TypeAlias = Bool[Array, ""]
Covariates: TypeAlias = Float[Array, " d"]  # One standardised x.
Response: TypeAlias = Float[Array, " q"]  # One standardised y.
Responses: TypeAlias = Float[Array, "k q"]
Values: TypeAlias = Float[Array, " k"]
PerRow: TypeAlias = Float[Array, " n"]
Row: TypeAlias = Int[Array, ""]
Rows: TypeAlias = Int[Array, " batch"]
