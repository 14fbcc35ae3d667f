"""Kernels. Pass one by its name, or build one with `custom` or `higher_order`."""

from jaxcde.kernels.base import Kernel
from jaxcde.kernels.beta import Beta
from jaxcde.kernels.symmetric import (
    Gaussian,
    HigherOrder,
    Polynomial,
    Symmetric,
    Triangular,
    custom,
)

__all__ = ["NAMED", "Kernel", "Symmetric", "custom", "get", "higher_order"]

NAMED: dict[str, Kernel] = {
    "gaussian": Gaussian(),
    "epanechnikov": Polynomial(1),
    "biweight": Polynomial(2),
    "triweight": Polynomial(3),
    "triangular": Triangular(),
    "uniform": Polynomial(0),
    "beta": Beta(),
}


def get(kernel: str | Kernel, argument: str = "kernel") -> Kernel:
    """The kernel of that name, or the kernel itself."""
    if isinstance(kernel, Kernel):
        return kernel
    if not isinstance(kernel, str) or kernel not in NAMED:
        raise ValueError(
            f"{argument}={kernel!r} is not a kernel. Pass one of {', '.join(NAMED)}, "
            "or wrap a function with jaxcde.kernels.custom."
        )
    return NAMED[kernel]


def higher_order(kernel: str | Kernel = "gaussian", order: int = 4) -> Kernel:
    """A kernel whose moments vanish below `order`: less bias, but negative in places.

    >>> abs(higher_order("epanechnikov", 4).moment(2)) < 1e-12
    True
    """
    parent = get(kernel)
    if not isinstance(parent, Symmetric) or parent.signed:
        raise ValueError("kernel must be symmetric and of order 2, such as 'gaussian'.")
    if order not in (2, 4, 6, 8):
        raise ValueError(f"order must be 2, 4, 6 or 8, not {order!r}.")
    return parent if order == 2 else HigherOrder(parent, order)
