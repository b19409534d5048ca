"""`fit_each` on dose-response curves beside SciPy, and on a simulated diffusion image.

The argument is a folder with dose_responses.tsv (Cancer Therapeutics Response Portal, Basu et al.
2013, as in CurveCurator's examples) and ivim.json (OSIPI's IVIM code collection).
"""

import argparse
import json
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import catenary as ct

DOSES = np.array([0, *(40 / 2.0 ** np.arange(15, -1, -1))])  # in µM


def response(dose, top, bottom, log_ec50, slope):
    return bottom + (top - bottom) / (1 + 10 ** (slope * (np.log10(dose + 1e-6) - log_ec50)))


def timed(*arguments, **options):
    ct.fit_each(*arguments, **options)
    began, fits = time.perf_counter(), ct.fit_each(*arguments, **options)
    return fits, time.perf_counter() - began


def dose_responses(folder):
    path = folder / "dose_responses.tsv"
    Y = np.genfromtxt(path, delimiter="\t", skip_header=1, comments=None)[:, 1:]
    start, low, high = np.array([[1, 0.5, 0, 1], [0, 0, -5, 0.1], [3, 3, 4, 10]], float)
    described = map(ct.Param, start, low, high)
    model = ct.formula(
        response, dict(zip(("top", "bottom", "log_ec50", "slope"), described, strict=True))
    )
    (fits, seconds), began = timed(model, DOSES, Y), time.perf_counter()
    theirs = [
        least_squares(
            lambda p, y=y: (response(DOSES, *p) - y)[y == y], start, bounds=(low, high)
        ).cost
        for y in Y
    ]
    ratios = fits.cost * len(DOSES) / theirs
    print(
        f"{len(Y):,} dose responses in {seconds:.2f} s, "
        f"and SciPy's in {time.perf_counter() - began:.1f} s: {np.sum(ratios < 1 - 1e-4)} lower "
        f"than SciPy's, and {np.sum(~(ratios < 1 + 1e-6))} higher. "
        f"{dict(Counter(fits.status.tolist()))}"
    )


def diffusion(folder):
    def ivim(b, s, f, D, Dp):
        return s * (f * np.exp(-b * Dp) + (1 - f) * np.exp(-b * D))

    tissues = json.loads((folder / "ivim.json").read_text())
    b = np.array(tissues.pop("config")["bvalues"])
    image = np.tile([x["data"] for x in tissues.values()], (512, 37, 1))
    bounds = {"f": ct.Param(0.1, 0, 1), "D": ct.Param(1e-3, 0, 5e-3), "Dp": ct.Param(0.03, 5e-3, 1)}
    fits, seconds = timed(ct.formula(ivim, {"s": 1.0, **bounds}), b, image)
    print(f"An image of {fits.shape} voxels in {seconds:.2f} s. Misses, in standard errors:")
    for k, (tissue, truth) in enumerate(tissues.items()):
        off = [(fits.values[x][0, k] - truth[x]) / fits.errors[x][0, k] for x in bounds]
        print(f"| {tissue} | {fits.status[0, k]} | " + " | ".join(f"{x:.1f}" for x in off) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", ct.ConvergenceWarning)
    dose_responses(folder)
    diffusion(folder)
