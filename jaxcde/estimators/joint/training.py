"""One mixture of normals in x and y for each bag of the rows.

Expectation maximisation fits the joint density, which finds its shape. Adam then follows the
likelihood of y given x, which frees the weights from the density of x. The work is bounded, and
NumPy has done it before XLA would have compiled it. Arrays run over bags first and rows last.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from jaxcde.estimators.joint.adam import Adam
from jaxcde.estimators.joint.experts import ByComponent, Mixture, Points, moments, products, scores

EM_STEPS, EM_ROWS, ROWS_AN_ENTRY = 40, (1024, 8192), 16  # An entry is one of a component's means.
BATCH, ROUNDS = 256, 8
SMALL = 4  # A mixture of so many components takes a third of the steps.
STEPS, RATE = 2000, 0.4  # Each is divided by the number of columns.
DRAWN_SHARE = 4  # One row in so many gets a draw.
LEAD = 1.25  # Draws outside the box count for more, since they lag a round behind the mixture.
PULL = 0.1  # Towards where Adam starts: nats over the whole sample, for a unit's square.
POOLED = 0.02  # The rows' worth of the pooled covariance in each. A small component gets more.
SPARE = 2.0  # How fast an added variance fades with the rows for each column.
SHRINKAGE = 4.0  # The rows for each column of y at which its correlations are halved.
RIDGE = 2e-6  # Of a second moment: what float32 resolves.
FLOOR = -30.0  # Of the log of a share, which keeps it from being subnormal and slow.


class Plan(NamedTuple):
    size: int
    features: int  # So many leading ones may change it.
    by_y: bool = False  # Whether its components start from clusters of y, or else all alike.


def softmax(logs: ByComponent, totals: Any = 1) -> ByComponent:
    """In place."""
    logs -= logs.max(1, keepdims=True)
    np.exp(np.maximum(logs, FLOOR, out=logs), out=logs)
    logs *= totals / logs.sum(1, keepdims=True)
    return logs


def whitened(moments: np.ndarray) -> np.ndarray:
    ridge = RIDGE * np.diag(np.arange(moments.shape[-1]) > 0) * (1 + moments)
    return np.tril(np.linalg.inv(np.linalg.cholesky(moments + ridge)))


def gradient(mixture: Mixture, z: Points, count: int) -> Mixture:
    """Of the mean log-likelihood of y, given the first `count` columns."""
    pairs, whiteners = products(z), mixture.whiteners
    slope, sizes = np.zeros_like(whiteners), []
    for p, sign in ((z.shape[1], 1), (count, -1)):
        own = moments(softmax(scores(mixture, pairs, p)), pairs, p) * (sign / z.shape[2])
        diagonal = np.arange(p)
        slope[..., :p, :p] -= whiteners[..., :p, :p] @ own
        slope[..., diagonal, diagonal] += own[..., :1, 0] / whiteners[..., diagonal, diagonal]
        sizes.append(own[..., 0, 0])
    return Mixture(sizes[0] + sizes[1], slope)


class Bags:
    """All work is on the residuals of a linear fit, which keeps the digits of slight noise."""

    def __init__(self, z: Points, weights: np.ndarray, q: int, box: Any, trend: bool) -> None:
        """The last q columns are y. With a `trend`, every mixture follows one."""
        self.weights, self.box, self.y = weights, box, z[:, -q:].astype("float32")
        self.columns, self.count = np.arange(z.shape[1]), z.shape[1] - q
        self.sizes = weights.sum(1)[:, None, None]
        of_x = (self.columns > 0) & (self.columns < self.count)
        # With no more rows than columns, they would lie in a plane.
        self.spare = np.eye(z.shape[1]) * np.exp(-SPARE * self.sizes / z.shape[1])
        self.whole = (z * weights[:, None]) @ z.mT / self.sizes + self.spare * (self.columns > 0)
        self.apart = self.whole * (of_x == of_x[:, None])
        self.frame = whitened(self.whole if trend else self.apart)
        self.z = (self.frame @ z).astype("float32")

    def normals(self) -> list[Mixture]:
        """One with a trend, one without, and one whose correlations are shrunk too."""
        shrunk = 1 / (1 + self.sizes / (SHRINKAGE * len(self.y[0])))
        weak = self.apart * np.where(np.eye(len(self.columns)), 1, 1 - shrunk)
        each = whitened(np.stack([self.whole, self.apart, weak]))[:, :, None]
        return [Mixture(np.zeros(own.shape[:2]), own) for own in each]

    def fitted(self, plan: Plan) -> Mixture:
        free = (self.columns <= plan.features) | (self.columns >= self.count)
        free, rng = free & free[:, None], np.random.default_rng(plan)
        mixture = self.refined(self.expectation_maximisation(plan, free, rng), free, rng)
        return mixture._replace(whiteners=mixture.whiteners @ self.frame[:, None])

    def chosen(self, count: int, rng: Generator) -> Float[np.ndarray, "bags count"]:
        """Rows in proportion to their weights, by systematic sampling."""
        levels = (np.arange(count) + rng.random((len(self.weights), 1))) / count
        rows = [own.searchsorted(u * own[-1]) for own, u in zip(self.weights.cumsum(1), levels)]
        return rng.permuted(rows, axis=1)

    def expectation_maximisation(self, plan: Plan, free: np.ndarray, rng: Generator) -> Mixture:
        rows = slice(int(np.clip(ROWS_AN_ENTRY * plan.size * len(free), *EM_ROWS)))
        pairs, weights = products(self.z[..., rows]), self.weights[:, None, rows].astype("float32")
        logs = 4 * rng.random((len(pairs), plan.size, pairs.shape[2]), "float32")
        if plan.by_y:
            centres = np.take_along_axis(self.y, self.chosen(plan.size, rng)[:, None], 2).mT
            logs = 10 * (2 * centres @ self.y[..., rows] - (centres**2).sum(2, keepdims=True))
        for _ in range(EM_STEPS):
            mixture = self.maximised(moments(softmax(logs, weights), pairs, len(free)), free)
            logs = scores(mixture, pairs, len(free))
        return mixture

    def maximised(self, moments: np.ndarray, free: np.ndarray) -> Mixture:
        p, sizes = len(free), moments[..., :1, :1].astype(float) + 1e-6
        means = np.where(self.columns > 0, moments[..., :1, :] / sizes, 1)
        centre = means.mT * means
        scatter = (moments - sizes * centre) * np.outer(*[self.columns > 0] * 2)
        pooled = scatter.sum(1, keepdims=True) / sizes.sum(1, keepdims=True)
        prior = POOLED + p * np.exp(-2 * sizes / p)
        own = (scatter + prior * pooled) / (sizes + prior) + self.spare[:, None] * (
            self.columns > 0
        )
        whiteners = whitened(np.where(free, centre + own, np.eye(p)))
        return Mixture(np.log(sizes[..., 0, 0] + 0.1, dtype="float32"), whiteners.astype("float32"))

    def refined(self, start: Mixture, free: np.ndarray, rng: Generator) -> Mixture:
        """The parameters are steps of the log weights, and triangular factors on the whiteners."""
        p, diagonal = len(free), (..., self.columns, self.columns)
        turns = STEPS // (max(p, 5) * ROUNDS * (1 if len(start.log_weights.T) > SMALL else 3))
        # Many columns of y would overfit at the rate that suits two.
        rates = np.where(self.columns < self.count, self.columns > 0, (2 / len(self.y[0])) ** 1.5)
        rates = (rates[:, None] * free * np.tri(p)).astype("float32")
        adam = Adam(RATE / (p - 1), turns * ROUNDS)
        pull = float(2 * PULL / self.sizes.mean())
        params, factor = np.zeros_like(start.whiteners), np.eye(p, dtype="float32")
        mixture, back = start, start.whiteners.mT.copy()
        for _ in range(ROUNDS):
            for z in np.split(self.completed(mixture, turns * BATCH, rng), turns, 2):
                slopes = gradient(mixture, z, self.count)
                slope = slopes.whiteners @ back * rates
                slope[diagonal] *= factor[diagonal]
                slope[..., 0, 0] = slopes.log_weights  # The whiteners' corner is always 1.
                params += adam.step(slope - pull * params)
                factor = params * rates
                factor[diagonal] = np.exp(factor[diagonal])
                mixture = Mixture(start.log_weights + params[..., 0, 0], factor @ start.whiteners)
        return mixture

    def completed(self, mixture: Mixture, count: int, rng: Generator) -> Points:
        """Rows to learn from, and among them the mixture's own draws that fall outside the box.

        The box will cut those off, so they cost nothing, and the density need not sag at a bound.
        """
        z = np.stack([own.take(rows, 1) for own, rows in zip(self.z, self.chosen(count, rng))])
        if self.box is None:
            return z
        drawn = _drawn(mixture, z[..., : count // DRAWN_SHARE], self.count, rng)
        y = (np.linalg.inv(self.frame)[:, self.count :] @ drawn).mT
        for own, some, out in zip(z, drawn, ((y < self.box[0]) | (y > self.box[1])).any(2)):
            extra = int(LEAD * count * out.mean() / max(1 - out.mean(), 0.5))
            both = np.hstack([own, some.take(np.resize(np.flatnonzero(out), extra), 1)])
            own[:] = both.take(rng.permutation(len(both.T))[:count], 1)
        return z


def _drawn(mixture: Mixture, z: Points, count: int, rng: Generator) -> Points:
    """With a new y after the first `count` columns."""
    gates = softmax(scores(mixture, products(z[:, :count]), count)).cumsum(1)[:, :-1]
    picked = (gates < rng.random((len(z), 1, z.shape[2]), "float32")).sum(1)
    roots = np.linalg.inv(mixture.whiteners[..., count:, count:])
    maps = np.concatenate([-roots @ mixture.whiteners[..., count:, :count], roots], 3)
    z = np.hstack([z[:, :count], rng.standard_normal(z[:, count:].shape, "float32")])
    z[:, count:] = np.einsum("bnqp,bpn->bqn", maps[np.arange(len(z))[:, None], picked], z)
    return z
