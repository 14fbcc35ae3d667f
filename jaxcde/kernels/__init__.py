"""Kernels. Pass one by its name, or build one with `custom` or `higher_order`."""

from jaxcde.kernels.base import ColumnKernel
from jaxcde.kernels.beta import BETA, Beta
from jaxcde.kernels.symmetric import (
    Custom,
    Gaussian,
    HigherOrder,
    Kernel,
    Polynomial,
    Triangular,
    custom,
)

__all__ = ["NAMED", "Kernel", "Symmetric", "custom", "get", "higher_order"]

Symmetric = Kernel

NAMED: dict[str, ColumnKernel] = {
    "gaussian": Gaussian(),
    "epanechnikov": Polynomial(1),
    "biweight": Polynomial(2),
    "triweight": Polynomial(3),
    "triangular": Triangular(),
    "uniform": Polynomial(0),
    "beta": BETA,
}


def get(kernel: str | ColumnKernel, argument: str = "kernel") -> ColumnKernel:
    """The kernel of that name, or the kernel itself."""
    if isinstance(kernel, Gaussian | Polynomial | Triangular | Beta | Custom | HigherOrder):
        return kernel
    if isinstance(kernel, Kernel):
        return kernel.checked()
    if not isinstance(kernel, str) or kernel not in NAMED:
        raise ValueError(
            f"{argument}={kernel!r} is not a kernel. Pass one of {', '.join(NAMED)}, "
            "an instance of a subclass of jaxcde.Kernel, or a function in jaxcde.kernels.custom."
        )
    return NAMED[kernel]


def higher_order(kernel: str | ColumnKernel = "gaussian", order: int = 4) -> ColumnKernel:
    """A kernel whose moments vanish below `order`: less bias, but negative in places.

    >>> abs(higher_order("epanechnikov", 4).moment(2)) < 1e-12
    True
    """
    parent = get(kernel)
    if not isinstance(parent, Kernel) or parent.signed:
        raise ValueError("kernel must be symmetric and of order 2, such as 'gaussian'.")
    if order not in (2, 4, 6, 8):
        raise ValueError(f"order must be 2, 4, 6 or 8, not {order!r}.")
    return parent if order == 2 else HigherOrder(parent, order)
