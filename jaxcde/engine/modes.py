"""JAX's strict modes check the caller's code, and are lifted within this package's."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def usual_modes() -> Iterator[None]:
    """For every way in. Formulas broadcast and promote on purpose, and NaN pads some answers."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield
