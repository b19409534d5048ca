"""scikit-learn's perceptrons, with their training compiled."""
