"""An 80% band and a median, for noise that is skewed and grows with the input."""

import numpy as np

import catenary as ct

LEVELS = [0.1, 0.5, 0.9]


def measurements(rng, count):
    x = rng.uniform(0, 10, count)
    return x, 20 * np.sin(x) + (1 + x) * rng.exponential(size=count)


def main():
    rng = np.random.default_rng(0)
    model = ct.mlp(1, [32, 32], len(LEVELS), ct.silu)
    fit = ct.fit(model, *measurements(rng, 4000), cost=ct.quantile(LEVELS))

    x, y = measurements(rng, 10_000)
    shares = np.mean(y[:, None] < fit.predict(x), axis=0)
    for level, share in zip(LEVELS, shares, strict=True):
        print(f"{share:.1%} of new points lie below the curve for {level:.0%}")
    widths = np.ptp(fit.predict([1.0, 9.0]), axis=1)
    print(f"The band is {widths[0]:.1f} wide at x = 1, and {widths[1]:.1f} at x = 9")
    return shares, widths


if __name__ == "__main__":
    main()
