"""Frozen dataclasses that JAX can trace."""

import dataclasses
import operator
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Marks a model's field as part of the program, not of its input: `n: int = static()`."""
    return dataclasses.field(metadata={"static": True}, **options)


def same_structure(first: Any, second: Any) -> bool:
    return bool(operator.eq(jax.tree.structure(first), jax.tree.structure(second)))


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Subclasses are frozen dataclasses whose fields are leaves, unless `static`."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(
            dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        )

    def replace(self, **fields: Any) -> Self:
        """A copy with other values in some fields."""
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the fields, and nothing that was cached from them."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}  # type: ignore[arg-type]
