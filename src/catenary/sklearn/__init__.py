"""Estimators for scikit-learn."""

from catenary.sklearn.mlp import MLPClassifier, MLPRegressor
from catenary.sklearn.table import TableClassifier, TableRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "TableClassifier", "TableRegressor"]
