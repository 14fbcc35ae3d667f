"""A few numbers that sum up what the features say about y: a projection, or a small network.

Both predict y and the products of its columns, so they also find what moves their spread.
"""

import itertools

import numpy as np
from jaxtyping import Float

from jaxcde.estimators.joint.adam import Adam
from jaxcde.estimators.joint.experts import Layers, activations

MOST_SUMMARIES, FEWEST_SUMMARIES = 12, 4
SPARE = 1e-3  # The weight of a direction's own variance, which orders those that say nothing.
HIDDEN, BATCH, EPOCHS, STEPS = (48, 48), 256, 20, (150, 1500)
RATE, DECAY, WARMING = 0.03, 0.1, 30  # The last in steps.
CROSSED = 0.3  # The weight of two columns' product among the network's targets.
SEEN = 2**14  # The rows whose predictions give the principal components.


def _targets(y: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its columns and their products, centred, and which of them are of two columns."""
    first, second = np.triu_indices(y.shape[1])
    y = np.clip(y - shares @ y, -4, 4)
    targets = np.hstack([y, y[:, first] * y[:, second]])
    return targets - shares @ targets, np.append(np.zeros(y.shape[1], bool), first != second)


def projection(features: Float[np.ndarray, "n f"], y: np.ndarray, weights: np.ndarray) -> Layers:
    """By a ridge regression of reduced rank."""
    count, q, shares = features.shape[1], y.shape[1], weights / weights.sum()
    targets, mean = _targets(y, shares)[0], shares @ features
    targets[:, q:] /= (2 * q) ** 0.5
    weighted = (features - mean).T * shares
    gram = weighted @ (features - mean)
    root = np.linalg.inv(np.linalg.cholesky(gram + (count / weights.sum() + 1e-4) * np.eye(count)))
    explained = root @ (weighted @ targets)
    ranked = np.linalg.eigh(explained @ explained.T + SPARE * root @ gram @ root.T)[1]
    directions = root.T @ ranked[:, ::-1][:, :MOST_SUMMARIES]
    return (np.vstack([-mean @ directions, directions]),)


def network(features: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> Layers:
    """The leading principal components of its predictions, as in semi-automatic ABC."""
    rng, shares = np.random.default_rng(seed), weights / weights.sum()
    targets, crossed = _targets(y, shares)
    targets *= np.where(crossed, CROSSED, 1) / np.sqrt(shares @ targets**2 + 1e-6)
    features, targets = features.astype("float32"), targets.astype("float32")

    shapes = [(a + 1, b) for a, b in itertools.pairwise([len(features.T), *HIDDEN, len(crossed)])]
    params = np.concatenate(
        [rng.normal(0, 0.5 / a**0.5, a * b) for a, b in shapes], dtype="float32"
    )
    parts = np.split(params, np.cumsum(np.prod(shapes, 1))[:-1])
    layers = tuple(part.reshape(shape) for part, shape in zip(parts, shapes))  # Views.
    adam = Adam(RATE, steps := int(np.clip(EPOCHS * weights.sum() / BATCH, *STEPS)))
    for step, rows in enumerate(rng.choice(len(y), (steps, BATCH), p=shares)):
        *inputs, predicted = activations(layers, features[rows])
        errors, slopes = targets[rows] - predicted, []  # type: ignore[var-annotated]
        for layer, before in zip(layers[::-1], inputs[::-1]):
            slopes = [errors.sum(0), (before.T @ errors).ravel(), *slopes]
            errors = errors @ layer[1:].T * (before > 0)
        change = adam.step(np.concatenate(slopes)) - RATE * DECAY * (1 - step / steps) * params
        params += min(step / WARMING, 1) * change

    count = int(np.clip(y.shape[1] + 1, FEWEST_SUMMARIES, MOST_SUMMARIES))
    predicted = activations(layers, features[:SEEN])[-1]
    variances, axes = (a[..., : -count - 1 : -1] for a in np.linalg.eigh(np.cov(predicted.T)))
    return *layers[:-1], layers[-1] @ axes / np.sqrt(variances + 1e-6)
