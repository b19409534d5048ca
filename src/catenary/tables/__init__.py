"""From files and data frames to matrices: reading tables, typing their columns, encoding them."""

from catenary.tables.encoding import Encoding
from catenary.tables.features import Slot
from catenary.tables.reading import Table, read_table
from catenary.tables.target import Target, read_target
from catenary.tables.writing import write_csv

__all__ = ["Encoding", "Slot", "Table", "Target", "read_table", "read_target", "write_csv"]
