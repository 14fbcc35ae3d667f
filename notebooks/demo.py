"""Fit food spending given income, print its quantiles and draw them. `make demo` runs this."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import engel

import jaxcde as cde

households = engel.load_pandas().data  # Engel's 235 Belgian households of 1857, in francs.
model = cde.fit(households["income"], households["foodexp"].rename("food spending"))

incomes = np.linspace(400, 2000, 81)
quantiles = np.asarray(cde.quantile(model, incomes, [0.05, 0.5, 0.95]))
print(f"{'income':>8}{'5%':>8}{'median':>8}{'95%':>8}  of food spending")
for row in np.c_[incomes, quantiles][::20]:
    print("".join(f"{value:8.0f}" for value in row))

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
cde.plot.fan(model, incomes, ax=left)
cde.plot.slices(model, incomes[::10], np.linspace(200, 1500, 200), ax=middle)
cde.plot.calibration(model, ax=right)
figure.savefig(sys.argv[1], dpi=110)
print("Wrote", sys.argv[1])
