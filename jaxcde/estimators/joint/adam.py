"""Adam for NumPy's arrays. Optax would compile each of its operations."""

from typing import Any

import numpy as np

DECAYS = 0.9, 0.99


class Adam:
    """Its rate falls to nothing over the steps."""

    def __init__(self, rate: float, steps: int) -> None:
        self.rate, self.steps, self.count = rate, steps, 0
        self.mean: Any = 0
        self.square: Any = 0

    def step(self, slope: np.ndarray) -> np.ndarray:
        """Uphill."""
        self.count += 1
        self.mean += (1 - DECAYS[0]) * (slope - self.mean)
        self.square += (1 - DECAYS[1]) * (slope * slope - self.square)
        first, second = (1 - decay**self.count for decay in DECAYS)
        rate = self.rate * (1 - self.count / self.steps) * second**0.5 / first
        return rate * self.mean / np.sqrt(self.square + 1e-18)
