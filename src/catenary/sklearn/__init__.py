"""Estimators for scikit-learn."""

from catenary.sklearn.mlp.estimators import MLPClassifier, MLPRegressor
from catenary.sklearn.table.estimators import TableClassifier, TableRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "TableClassifier", "TableRegressor"]
