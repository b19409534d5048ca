"""A few formulas, and series drawn from them. Tests share these so as to share compiled code."""

import warnings

import numpy as np

import catenary as ct


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


T = np.linspace(0, 5, 32)
DECAY = ct.formula(decay, {"a": 4.0, "k": 0.9, "c": 0.5})
BOUNDED = DECAY.with_params(k=ct.Param(0.9, 0.8, 1.1), c=ct.Param(0.5, low=0))


def drawn(*shape, noise=0.05, seed=0, t=T):
    """The true parameters, and noisy series of the decay."""
    rng = np.random.default_rng(seed)
    truth = np.array([5, 1, 1]) * rng.uniform(0.6, 1.4, (*shape, 3))
    clean = decay(t, *np.moveaxis(truth[..., None], -2, 0))
    return truth, clean + noise * rng.normal(size=clean.shape)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
        return function(*arguments, **options)
