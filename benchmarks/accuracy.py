"""Held-out scores and fitting times of the default `fit` and its peers.

python benchmarks/accuracy.py DATA_FOLDER [method ...]

Each CSV file there has y in its last column. A row's fold is its index modulo 5. A set of under
1,000 rows is tested on every fold, and a larger one on fold 0. np needs `Rscript` on the PATH.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from common import header, row, score, seconds, split

import jaxcde as cde

NP_SECONDS = 240


def jaxcde(x, y, test_x, test_y, warm):
    times = [seconds(lambda: cde.fit(x, y)) for _ in range(warm)]
    began = time.perf_counter()
    model = jax.block_until_ready(cde.fit(x, y))
    return cde.log_pdf(model, test_x, test_y), [*times, time.perf_counter() - began]


def np_package(x, y, test_x, test_y, warm):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / name for name in ("train.csv", "test.csv")]
        for file, rows in zip(files, (np.c_[x, y], np.c_[test_x, test_y])):
            np.savetxt(file, rows, delimiter=",")
        command = ["Rscript", Path(__file__).parent / "peers" / "np.R", *files]
        took, *scores = map(float, subprocess.check_output(command, timeout=NP_SECONDS).split())
    return scores, [took]


def ngboost(x, y, test_x, test_y, warm):
    from ngboost import NGBRegressor

    model = NGBRegressor(
        n_estimators=2000,
        verbose=False,
        random_state=0,
        early_stopping_rounds=50,
        validation_fraction=0.2,
    )
    with contextlib.redirect_stdout(None):
        took = seconds(lambda: model.fit(x, y))
    return model.pred_dist(test_x, max_iter=model.best_val_loss_itr + 1).logpdf(test_y), [took]


def networks(x, y, test_x, test_y, warm):
    from peers.networks import network_ensemble

    began = time.perf_counter()
    return np.asarray(network_ensemble(x, y, test_x, test_y)), [time.perf_counter() - began]


def near_copies(x, y, test_x, test_y):
    """Test rows within 0.01 sd of a training row's y and 0.1 sd of each of its x."""
    if x.shape[1] == 1:  # On a line, such neighbours are the rule.
        return np.zeros(len(test_y), bool)
    close = (abs(test_x[:, None] - x) <= 0.1 * x.std(0)).all(2)
    return (close & (abs(test_y[:, None] - y) <= 0.01 * y.std())).any(1)


METHODS = {"jaxcde": jaxcde, "np": np_package, "ngboost": ngboost, "networks": networks}
folder = Path(sys.argv[1])
sets = {
    p.stem: len(p.read_text().splitlines()) - 1
    for p in sorted(folder.glob("*.csv"))
    if p.stem != "peers"
}
for method in sys.argv[2:] or METHODS:
    header(method, "score", "near copies", "score without them", "seconds on fold 0: first, warm")
    for name, size in sets.items():
        jax.clear_caches()
        folds = [split(folder, name, fold) for fold in range(5 if size < 1000 else 1)]
        try:
            results = [METHODS[method](*fold, warm=k == 0) for k, fold in enumerate(folds)]
        except subprocess.TimeoutExpired:
            row(name, "", "", "", f"over {NP_SECONDS}")
            continue
        scores = np.concatenate([scores for scores, _ in results])
        near = np.concatenate([near_copies(*fold) for fold in folds])
        times = ", ".join(f"{took:.1f}" for took in results[0][1])
        row(
            name, f"{score(scores):.3f}", f"{near.mean():.0%}", f"{score(scores[~near]):.3f}", times
        )
