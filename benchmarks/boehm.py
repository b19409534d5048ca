"""The STAT5 model of Boehm and others (2014): 8 stiff states, 3 outputs and 48 measurements.

    python -m benchmarks boehm FOLDER [starts]

FOLDER has the model's PEtab tables, as boehm_*.tsv. This checks the reference simulation and the
published likelihood, and looks for that optimum from random starts and with the search.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import catenary as ct

OUTPUTS = ["pSTAT5A_rel", "pSTAT5B_rel", "rSTAT5A_rel"]
CYTOPLASM, NUCLEUS, RATIO, SHARE = 1.4, 0.45, 0.693, 0.107


def rates(t, y, Epo_degradation_BaF3, k_exp_hetero, k_exp_homo, k_imp_hetero, k_imp_homo, k_phos):
    a, b = y[:2]
    formed = 1.25e-7 * np.exp(-Epo_degradation_BaF3 * t) * k_phos * np.stack([a * a, a * b, b * b])
    imported = np.stack([k_imp_homo, k_imp_hetero, k_imp_homo]) * y[2:5]
    exported = np.stack([k_exp_homo, k_exp_hetero, k_exp_homo]) * y[5:]
    freed = exported * (NUCLEUS / CYTOPLASM) - formed
    nuclear = imported * (CYTOPLASM / NUCLEUS) - exported
    return [2 * freed[0] + freed[1], 2 * freed[2] + freed[1], formed - imported, nuclear]


def observe(y):
    a, b, aa, ab, bb = y[:5]
    active_a, active_b = ab + 2 * SHARE * aa, ab + 2 * (1 - SHARE) * bb
    all_a, all_b = active_a + SHARE * a, active_b + (1 - SHARE) * b
    return [100 * active_a / all_a, 100 * active_b / all_b, 100 * all_a / (all_a + all_b)]


def log_likelihood(residuals, deviations=None):
    """By default at the likeliest deviations."""
    variances = (residuals**2).mean(axis=0) if deviations is None else deviations**2
    return -0.5 * (np.log(2 * np.pi * variances) + residuals**2 / variances).sum()


def main():
    folder, count = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 100

    def table(name, column):
        rows = pd.read_csv(folder / f"boehm_{name}.tsv", sep="\t")
        return rows.pivot(index="time", columns="observableId", values=column)[OUTPUTS]

    measured, simulated = (
        table("measurementData", "measurement"),
        table("simulatedData", "simulation"),
    )
    times, Y = measured.index.to_numpy(float), measured.to_numpy()
    published = pd.read_csv(folder / "boehm_parameters.tsv", sep="\t", index_col=0).nominalValue
    bounds = {name: ct.Param(low=1e-5, high=1e5) for name in published.index[:6]}
    model = ct.ode(rates, np.r_[RATIO, 1 - RATIO, [0] * 6] * 207.6, bounds, observe=observe)

    found = model.predict(published.to_numpy()[:6], times)
    print(
        f"Greatest gap to the reference simulation: {abs(found - simulated.to_numpy()).max():.1e}"
    )
    deviations = published[[f"sd_{name}" for name in OUTPUTS]].to_numpy()
    print(
        f"Log-likelihood at the published parameters: {log_likelihood(found - Y, deviations):.3f}"
    )

    def fitted(**options):
        began = time.process_time()
        fit = ct.fit(model, times, Y, **options)
        # A fit's weights allow for the degrees of freedom, and the published optimum's do not.
        for _ in range(3 * (log_likelihood(fit.predict(times) - Y) > -139)):
            sigma = np.sqrt(((fit.predict(times) - Y) ** 2).mean(axis=0))
            fit = ct.fit(model, times, Y, start=fit.params, sigma=np.broadcast_to(sigma, Y.shape))
        return log_likelihood(fit.predict(times) - Y), time.process_time() - began

    warnings.simplefilter("ignore", ct.ConvergenceWarning)  # one rate ends at each bound
    starts = 10 ** np.random.default_rng(0).uniform(-5, 5, (count, 6))
    ends, seconds = np.transpose([fitted(start=start) for start in starts])
    hits = np.count_nonzero(ends > -138.23)
    print(f"From {count} random starts: {ends.max():.3f}, {hits} times, in {seconds.sum():.1f} s")
    print("With the search: {:.3f}, in {:.1f} s".format(*fitted()))
