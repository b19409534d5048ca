"""The array evaluator, for NumPy and other array libraries."""
