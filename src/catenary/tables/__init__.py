"""From files and data frames to matrices: reading tables, typing their columns, encoding them."""

from catenary.tables.encoding.encoder import Encoding
from catenary.tables.encoding.features import Slot
from catenary.tables.encoding.target import Target, read_target
from catenary.tables.reading.files import Table, read_table
from catenary.tables.writing import write_csv

__all__ = ["Encoding", "Slot", "Table", "Target", "read_table", "read_target", "write_csv"]
