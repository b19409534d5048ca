"""Estimators for scikit-learn."""

from catenary.sklearn.table import TableClassifier, TableRegressor

__all__ = ["TableClassifier", "TableRegressor"]
