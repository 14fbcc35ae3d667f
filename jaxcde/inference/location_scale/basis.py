"""The functions of x that the pilot combines: the default's additive terms, and interactions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.columns import Column
from jaxcde.engine.linear import PANEL, dot
from jaxcde.engine.shapes import PerRow
from jaxcde.estimators.kriging.terms import EFFECT, PLAIN, Expansion, Terms, layout

PAIRS = 13  # Products of two columns.
HARMONICS = (2, 3)  # Of a rank, as factors of those.
POWERS = 3  # Polynomials of the additive mean. With the `PAIRS` they fill half a `PANEL`.
REACH = 3.0  # Standard deviations of that mean.
# For each set of waves: its frequency, and whether it follows the pairs or the model's metric.
WAVES = ((0.7, False), (1.8, False), (4.5, False), (1.0, True), (2.5, True))
WAVES_A_ROOT, MOST_WAVES = 1.2, 112  # In a set, for each root of the number of rows.


class Basis(NamedTuple):
    """Its waves are random Fourier features (Rahimi and Recht, 2007)."""

    terms: Terms
    trend: Float[Array, " terms"]  # The coefficients of the standardised additive mean.
    pairs: Float[Array, "2 features pairs"]  # 1 for each one's two factors.
    frequencies: Float[Array, "features waves"]

    @classmethod
    def of(
        cls,
        terms: Terms,
        columns: Sequence[Column],
        rows: Expansion,
        shares: PerRow,
        mean: Float[Array, " terms"],
        residuals: PerRow,
        log_lengths: Float[Array, " d"],
    ) -> "Basis":
        owners, plain = _views(columns)
        sources = np.concatenate([owners, *[owners[~plain]] * len(HARMONICS)])
        pairs, scores = _pairs(_factors(rows.features, plain), shares * residuals, sources)
        rates = jnp.exp(-log_lengths)[owners]
        paired = jnp.zeros(len(columns)).at[sources].add(dot(pairs.sum(0), scores**2))[owners]
        metrics = [a / jnp.sqrt((a * a).sum() + 1e-12) for a in (rates, paired**0.25)]
        count = min(WAVES_A_ROOT * len(shares) ** 0.5, MOST_WAVES) // PANEL * PANEL + PANEL // 2
        normals = np.random.default_rng(0).normal(size=(len(WAVES), len(owners), int(count) // 2))
        sets = [rate * metrics[own][:, None] * each for (rate, own), each in zip(WAVES, normals)]
        values = dot(rows.basis, mean)
        centre = dot(shares, values)
        spread = jnp.sqrt(dot(shares, (values - centre) ** 2) + 1e-6)
        return cls(terms, mean.at[0].add(-centre) / spread, pairs, jnp.hstack(sets))

    def __call__(self, columns: Sequence[Column], x: Expansion) -> Float[Array, "*m functions"]:
        t, angles = dot(x.basis, self.trend).clip(-REACH, REACH), dot(x.features, self.frequencies)
        products = dot(_factors(x.features, _views(columns)[1]), self.pairs).prod(0)
        powers = jnp.stack([t, t * t - 1, t * (t * t - 3) / 2], -1)
        return jnp.concatenate([x.basis, powers, products, jnp.cos(angles), jnp.sin(angles)], -1)

    def groups(self) -> Float[Array, "functions groups"]:
        """Those that share a prior variance. The first is the additive mean itself."""
        sets = np.tile(np.repeat(np.arange(len(WAVES)), self.frequencies.shape[1] // len(WAVES)), 2)
        own = np.concatenate(
            [np.arange(POWERS).clip(max=1), 2 + np.arange(PAIRS), 2 + PAIRS + sets]
        )
        additive, others = self.terms.groups(), jax.nn.one_hot(own, int(own.max()) + 1)
        return jnp.roll(jax.scipy.linalg.block_diag(additive, others), others.shape[1], 1)


def _views(columns: Sequence[Column]) -> tuple[np.ndarray, np.ndarray]:
    """The column of each of `expand`'s features, and which of them are not ranks."""
    owners, views = layout(columns)
    return owners[views != EFFECT], views[views != EFFECT] == PLAIN


def _factors(features: Array, plain: np.ndarray) -> Array:
    """With cosines of the ranks, which show an interaction that no product of lines does."""
    ranks = features[..., ~plain] / 12**0.5 + 0.5
    return jnp.concatenate([features, *(jnp.cos(np.pi * k * ranks) for k in HARMONICS)], -1)


def _pairs(features: Array, pulls: PerRow, owners: np.ndarray) -> Any:
    """The products that clearly follow the residuals, and their z-scores."""
    pulled = features.T * pulls
    errors = jnp.sqrt(dot(pulled**2, features**2) + 1e-20)
    allowed = owners[:, None] < owners
    scores = (abs(dot(pulled, features)) / errors * allowed).ravel()
    scores, places = lax.top_k(jnp.pad(scores, (0, PAIRS)), PAIRS)
    kept = scores > (2 * np.log(max(int(allowed.sum()), 1))) ** 0.5  # The most that chance gives.
    factors = jax.nn.one_hot(jnp.stack(jnp.divmod(places, len(owners))), len(owners), axis=1)
    return factors * kept, scores * kept
