"""A classifier with its own cost, which wrong labels cannot drag far.

Cross-entropy grows without bound as a label gets less likely, so a network bends to fit every
mislabelled row. The cost `(1 - p**q) / q` of the label's probability `p` is bounded, and tends to
cross-entropy as `q` goes to 0.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import catenary as ct


def bounded_error(probabilities, target, q=0.7):
    chosen = np.where(np.arange(10) == target[0], probabilities, 0).sum()
    return (1 - chosen**q) / q


def main():
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(len(y)) < 0.3, rng.integers(10, size=len(y)), y)

    model = ct.affine(64, 32) >> ct.relu >> ct.dense(10) >> ct.softmax
    accuracies = {}
    for cost in (ct.cross_entropy, ct.cost(bounded_error)):
        # Plain Adam shows the cost's own effect: the default would also choose a weight decay.
        fit = ct.fit(model, X, noisy, cost=cost, trainer=ct.Adam())
        accuracies[repr(cost)] = np.mean(fit.classify(X_new) == y_new)
        print(f"{cost!r:20} {accuracies[repr(cost)]:.1%} of held-out digits")
    return accuracies


if __name__ == "__main__":
    main()
