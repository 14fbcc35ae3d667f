"""The members of the model, and their shares from the rows that a bag has not seen."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from threadpoolctl import threadpool_limits

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import to_host
from jaxcde.estimators.joint.experts import BAGS, Experts, Layers, Mixture, blind_bags, points
from jaxcde.estimators.joint.features import features_at, jitter_of
from jaxcde.estimators.joint.judging import LOWEST, Judged, judge
from jaxcde.estimators.joint.margins import normal_scores
from jaxcde.estimators.joint.residuals import structured
from jaxcde.estimators.joint.summaries import FEWEST_SUMMARIES, network, projection
from jaxcde.estimators.joint.training import SMALL, Bags, Plan
from jaxcde.estimators.kriging.terms import Terms
from jaxcde.model import DensityModel

MOST_ROWS, MOST_SCORED = 2**16, 2**14  # That the mixtures see, and that the margins score for them.
MOST_CELLS = 2**25  # Of x, likewise.
JUDGED = 4096  # The rows that set the mixtures' widths and shares.
SCORED_SHARE = 4  # The margins score one row in so many, and at least the `JUDGED`.
MOST, COMPONENTS_A_ROOT = 64, 0.64  # The largest mixture grows as the root of the rows.
PROMISING = 0.01  # Nats that a small mixture must gain on one normal, for large ones to be tried.
NETWORK_ROWS = 1000  # The fewest.
SHARE_STEPS = 100
LEAST_SHARE, SAFE_SHARE = 0.04, 1e-3  # Of a mixture that is kept, and of the plainest, which is.


class Member(NamedTuple):
    layers: Layers
    mixtures: list[Judged]
    rows: tuple[Any, Float[np.ndarray, "rows q"]]  # That it has seen, and y as it saw it.

    @property
    def large(self) -> bool:
        return len(self.mixtures[-1].mixture.log_weights.T) > SMALL

    def experts(self, kept: Any) -> Experts:
        return Experts(self.layers, tuple(self.mixtures[k].mixture for k in kept))


def _each(function: Callable[..., Any], *items: Any) -> list[Any]:
    """On threads of its own. Those of BLAS gain little here, and spin on a busy machine."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, *items))


class Growing:
    """A member that takes on mixtures. It sees as many of the rows as y has."""

    def __init__(self, rows: "Shuffled", y: np.ndarray, name: str) -> None:
        (n, self.q), judged, each = y.shape, min(len(y), JUDGED), np.arange(BAGS)[:, None]
        features, blind, block = rows.features[:n], rows.blind[:n], rows.sample.y
        unseen = (blind == each[..., None]).any(2)
        kept = ~unseen | unseen.all(1, keepdims=True)  # A tiny sample may have no rows to spare.
        weights = rows.weights[:n] * kept
        jittered = features + jitter_of(rows.sample.x) * rows.rng.uniform(-1, 1, features.shape)
        seen = np.argsort(~kept, stable=True)[:, : kept.sum(1).max()]
        held = np.argsort(~unseen[:, :judged], stable=True)[:, : unseen[:, :judged].sum(1).max()]

        def bag(k: int) -> Any:
            own = features, y, weights[k]
            layers = network(*own, k) if name == "summarised" else projection(*own)
            pairs = (jittered, seen[k]), (features, held[k])
            return layers, *(points(layers, x[some], y[some]) for x, some in pairs)

        layers, z, self.held = jax.tree.map(lambda *a: np.stack(a), *_each(bag, range(BAGS)))
        self.box = block.bounds if name != "coupled" and any(block.bounded) else None
        self.bags = Bags(z, weights[each, seen], self.q, self.box, trend=name != "coupled")
        places = unseen[:, :judged].cumsum(1) - 1 + each * held.shape[1]
        self.places, self.weights = places[blind[:judged].T, range(judged)], rows.weights[:judged]
        self.member, self.features = Member(layers, [], (rows.rows[:n], y)), self.bags.count - 1

    def add(self, *plans: Plan | Mixture) -> float:
        """The best of their mean scores."""

        def fitted(plan: Plan | Mixture) -> Judged:
            mixture = self.bags.fitted(plan) if isinstance(plan, Plan) else plan
            return judge(mixture, self.held, self.places, self.weights, self.q, self.box)

        self.member.mixtures.extend(found := _each(fitted, plans))
        return self.highest(found)

    def highest(self, found: Sequence[Judged]) -> float:
        return max(np.average(each.scores, weights=self.weights) for each in found)

    def start(self) -> tuple[float, float]:
        """The best scores of single normals and of small mixtures."""
        counts = sorted({min(self.features, 2), self.features})
        small = Plan(SMALL, 0, by_y=True), *(Plan(SMALL, count) for count in counts)
        return self.add(*self.bags.normals()), self.add(*small)

    def grow(self, single: float, small: float) -> None:
        """Large mixtures are tried only if the small gain on single normals."""
        n = len(self.member.rows[1])
        most = int(min(COMPONENTS_A_ROOT * n**0.5, n / (4 * (self.features + self.q)), MOST))
        if most > SMALL and small > single + PROMISING:
            half = max(most // 2, SMALL + 1)
            self.add(Plan(most, self.features, by_y=True), Plan(half, self.features))


class Shuffled:
    """The rows that the mixtures see, in a random order that the given one does not affect."""

    def __init__(self, sample: Sample, terms: Terms) -> None:
        self.sample, self.rng = sample, np.random.default_rng(0)
        most = min(MOST_ROWS, MOST_CELLS // sample.x.width)
        self.rows = sample.ranking()[self.rng.permutation(int(sample.live.sum()))[:most]]
        self.weights = (sample.probabilities * sample.distinct_size)[self.rows].astype(float)
        self.blind = blind_bags(sample.folds(BAGS)[self.rows])
        self.x = sample.x.with_gaps(self.rows)
        self.features = to_host(features_at(terms, sample.x, self.x))

    def untied(self, sample: Sample) -> np.ndarray:
        """Each column's ties are spread by themselves, or the columns would seem dependent."""
        y, steps = sample.y, self.rng.uniform(-0.5, 0.5, (len(self.rows), sample.y.width))
        spread = y.values[self.rows] + steps * y.ties.resolution[self.rows]
        return 2 * np.clip(spread, *y.bounds) - spread

    def uncoupled(self, coupled: Member | None = None) -> dict[str, Member]:
        """Of y itself. Large mixtures go to the summaries that serve the small ones better.

        There are none if a `coupled` member has done better without any.
        """
        y = self.untied(self.sample)
        found = {"direct": (best := Growing(self, y, "direct"))}
        single, small = best.start()
        if coupled and not coupled.large and best.highest(coupled.mixtures) > max(single, small):
            return {"direct": best.member}
        if len(y) >= NETWORK_ROWS and self.features.shape[1] >= FEWEST_SUMMARIES:
            found["summarised"] = other = Growing(self, y, "summarised")
            plans = other.bags.normals()[0], Plan(SMALL, other.features, by_y=True)
            scores = [other.add(plan) for plan in plans]
            if max(scores) > max(single, small):
                best, (single, small) = other, scores
        best.grow(single, small)
        return {name: each.member for name, each in found.items()}

    def coupled(self, margins: Sequence[DensityModel]) -> Member:
        """Of the normal scores that the margins give each row without it."""
        count = min(max(len(self.rows) // SCORED_SHARE, JUDGED), MOST_SCORED)
        rows, samples = self.rows[:count], to_host([margin.sample for margin in margins])
        y = [own.y.values[rows] if own.y.jumps else self.untied(own)[:count] for own in samples]
        scores, logs = normal_scores(margins, rows, y, self.weights[:count])
        growing = Growing(self, scores, "coupled")
        growing.grow(*growing.start())
        member = growing.member
        own = (np.maximum(logs, LOWEST) + (scores**2 + np.log(2 * np.pi)) / 2)[:JUDGED].sum(1)
        mixtures = [each._replace(scores=each.scores + own) for each in member.mixtures]
        return member._replace(mixtures=mixtures)

    def explained(self, members: Sequence[Member]) -> bool:
        """Whether members of y itself leave residuals without structure."""
        found = [each.levels.T for member in members for each in member.mixtures]
        levels = np.tensordot(np.concatenate(self.shares(members)), found, 1)
        with threadpool_limits(1, "blas"):
            return not structured(self.x[:JUDGED], members[0].rows[1][:JUDGED], levels)

    def shares(self, members: Sequence[Member]) -> list[np.ndarray]:
        """Of each member's mixtures, by expectation maximisation. The slightest drop out."""
        weights = self.weights[:JUDGED] / self.weights[:JUDGED].sum()
        scores = np.stack([each.scores for member in members for each in member.mixtures])
        likelihoods, shares = np.exp(scores - scores.max(0)) + np.exp(LOWEST), np.ones(len(scores))
        for step in range(2 * SHARE_STEPS):
            shares *= likelihoods @ (weights / (shares @ likelihoods))
            if step >= SHARE_STEPS and not step % 8:
                least = np.where(shares > 0, shares, 1).argmin()
                shares[least] *= shares[least] >= LEAST_SHARE
        parts = np.split(shares, np.cumsum([len(member.mixtures) for member in members])[:-1])
        largest = max(parts, key=np.sum)
        largest[0] = max(largest[0], SAFE_SHARE)
        return parts
