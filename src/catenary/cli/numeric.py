"""Columns as plain numbers, for formulas and other models that do not type a table themselves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from catenary.graph.primitives import Array
from catenary.tables import Table, read_target


def read_numbers(table: Table, names: Sequence[str]) -> tuple[Array, list[str]]:
    """A matrix with NaN for blanks, and how each of its columns was read."""
    matrix, descriptions = np.full((len(table.frame), len(names)), np.nan), []
    for position, name in enumerate(names):
        column = read_target(table.frame[table.name(name)], "numbers")
        matrix[column.present, position] = column.values
        descriptions.append(column.description)
    return matrix, descriptions
