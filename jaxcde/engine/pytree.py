"""Frozen dataclasses that JAX can trace."""

import dataclasses
import operator
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """A field that is part of the program, not of its input."""
    return dataclasses.field(metadata={"static": True}, **options)


def same_structure(first: Any, second: Any) -> bool:
    return bool(operator.eq(jax.tree.structure(first), jax.tree.structure(second)))


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Pytree:
    """Subclasses are frozen dataclasses whose fields are leaves, unless `static`."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(
            dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        )

    def replace(self, **fields: Any) -> Self:
        """A copy with other values in some fields."""
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]
