"""Dense float64 formulas, written from the papers and sharing no code with the package."""

import numpy as np
from scipy import stats

KERNELS = {
    "gaussian": stats.norm.pdf,
    "epanechnikov": lambda z: 3 / 4 * (1 - z**2) * (abs(z) <= 1),
    "biweight": lambda z: 15 / 16 * (1 - z**2) ** 2 * (abs(z) <= 1),
    "triweight": lambda z: 35 / 32 * (1 - z**2) ** 3 * (abs(z) <= 1),
    "triangular": lambda z: (1 - abs(z)) * (abs(z) <= 1),
    "uniform": lambda z: 0.5 * (abs(z) <= 1),
    "fourth": lambda z: stats.norm.pdf(z) * (3 - z**2) / 2,
}


def data(n=200, d=1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d))
    return x.squeeze(), x[:, 0] + rng.normal(size=n)


def columns(values):
    return np.reshape(values, (len(values), -1))


def gram(points, rows, h, kernel="gaussian"):
    """[i, j]: the product kernel between point i and row j."""
    points, rows = columns(points)[:, None], columns(rows)
    if kernel == "beta":
        return stats.beta.pdf(rows, points / h + 1, (1 - points) / h + 1).prod(2)
    return (KERNELS[kernel]((points - rows) / h) / h).prod(2)


def row_weights(x, points, h, kernel="gaussian", weights=1.0, degree=0):
    near = gram(points, x, h, kernel) * weights
    if not degree:
        return near / near.sum(1, keepdims=True)
    out = []
    for point, w in zip(points, near):
        design = np.vander(x - point, degree + 1, increasing=True)
        out.append(np.linalg.solve(design.T * w @ design, design.T * w)[0])
    return np.array(out)


def double_kernel(x, y, at_x, at_y, hx, hy, kernel="gaussian", weights=1.0, degree=0):
    """On the grid of at_x by at_y."""
    return row_weights(x, at_x, hx, kernel, weights, degree) @ gram(at_y, y, hy, kernel).T


def others(n, weights=1.0):
    return (1 - np.eye(n)) * weights


def mean_loss(densities, weights=None):
    return -np.average(np.log(densities), weights=weights)


def smooth_cdf(points, rows, h, weights):
    below = stats.norm.cdf((columns(points)[:, None] - columns(rows)) / h)
    return np.average(below, axis=1, weights=weights)


def ranks(points, rows):
    return (columns(rows) <= columns(points)[:, None]).sum(1) / (len(rows) + 1)


def quantile_copula(x, y, at_x, at_y, h, weights=None, raw=False, keep=None):
    """With beta kernels, at paired points. `keep[i, j]` says if row j counts for point i."""
    weights = np.ones(len(y)) if weights is None else weights
    w = weights * np.ones((len(at_y), 1)) if keep is None else weights * keep
    if raw:
        u, us, v, vs = ranks(at_x, x), ranks(x, x), ranks(at_y, y), ranks(y, y)
    else:
        u, us = (smooth_cdf(t, x, h["x_margin"], weights) for t in (at_x, x))
        v, vs = (smooth_cdf(t, y, h["margin"], weights) for t in (at_y, y))
    margin = (gram(at_y, y, h["margin"]) * w).sum(1) / w.sum(1)
    near = gram(u, us, h["x"], "beta") * w
    joint = (near * gram(v, vs, h["y"], "beta")).sum(1)
    if raw:
        return margin * joint / (w if np.ndim(x) == 1 else near).sum(1)
    nodes, spans = np.polynomial.legendre.leggauss(300)
    return margin * joint / (near @ (spans / 2 @ gram((nodes + 1) / 2, vs, h["y"], "beta")))


def slope(function, point, direction, step=1e-5):
    """A central difference along one direction."""
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)
