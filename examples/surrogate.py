"""A surrogate for a costly simulation, from few runs that each give a value and its slopes."""

import numpy as np

import catenary as ct

# Stands for a simulation with an adjoint solver.
simulation = ct.formula(lambda x: np.sin(3 * x[0]) * np.cos(2 * x[1]) + x[0] * x[1], inputs=2)


def main():
    rng = np.random.default_rng(0)
    X, X_new = rng.uniform(-1, 1, (20, 2)), rng.uniform(-1, 1, (2000, 2))
    runs = ct.with_derivative(simulation).predict([], X)  # each row: the value, then two slopes

    network = ct.mlp(2, [32], 1, ct.tanh)
    fits = {
        "values alone": ct.fit(network, X, runs[:, 0]),
        "values and slopes": ct.fit(ct.with_derivative(network), X, runs),
    }

    # `with_derivative` adds no parameters, so those of either fit serve the plain network.
    truth, errors = simulation.predict([], X_new), {}
    for name, fit in fits.items():
        errors[name] = np.sqrt(np.mean((network.predict(fit.params, X_new) - truth) ** 2))
        print(f"{name:18} root mean square error {errors[name]:.3f}")
    return errors


if __name__ == "__main__":
    main()
