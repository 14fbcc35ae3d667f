"""Fit food spending given income, print its quantiles and draw them. `make demo` runs this."""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import engel

import jaxcde as cde

households = engel.load_pandas().data  # Engel's 235 Belgian households of 1857, in francs.
model = cde.fit(households["income"], households["foodexp"])

incomes = np.linspace(400, 2000, 81)
quantiles = np.asarray(cde.quantile(model, incomes, [0.05, 0.5, 0.95]))
print(f"{'income':>8}{'5%':>8}{'median':>8}{'95%':>8}  of food spending")
for row in np.c_[incomes, quantiles][::20]:
    print("".join(f"{value:8.0f}" for value in row))

spending = np.linspace(200, 1600, 141)
band = cde.certainty_band(jax.random.key(0), model, 1000, spending)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.fill_between(incomes, quantiles[:, 0], quantiles[:, 2], alpha=0.25, label="5% to 95%")
left.plot(incomes, quantiles[:, 1], label="median")
left.plot(households["income"], households["foodexp"], "k.", markersize=3)
left.set(xlabel="income", ylabel="food spending", xlim=(350, 2050), ylim=(200, 1600))
left.legend()
right.fill_between(spending, band.lower, band.upper, alpha=0.25, label="error scale from one draw")
right.plot(spending, band.estimate, label="estimate")
right.set(xlabel="food spending", ylabel="density at an income of 1,000")
right.legend()
figure.savefig(sys.argv[1], dpi=110)
print("Wrote", sys.argv[1])
