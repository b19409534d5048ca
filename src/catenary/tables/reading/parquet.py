"""Reading a Parquet file, or a folder of them, with every value as it was written."""

import re
from pathlib import Path
from typing import Any

from catenary.errors import DataError
from catenary.tables.reading.extras import require_module


def read_parquet(source: bytes | Path, path: Path) -> Any:
    """A pandas frame of a file's bytes or a folder's files. An index becomes columns."""
    pyarrow = require_module("pyarrow")
    try:
        table = _read_folder(source) if isinstance(source, Path) else _read_file(source)
        # As floats, integers beside a null would be rounded.
        frame = table.to_pandas(integer_object_nulls=True)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} is not a Parquet file that can be read: {error}") from error
    for level, name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        is_copy = name in frame.columns and values.equals(frame.set_index(name).index)
        if not is_copy and not (name is None and values.dtype.kind in "iu"):
            name = f"{name} (index)" if name in frame.columns else name
            frame.insert(0, f"unnamed {level + 1}" if name is None else name, values)
    frame.index = require_module("pandas").RangeIndex(1, len(frame) + 1, name="row")
    return frame


def _read_file(data: bytes) -> Any:
    pyarrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    # Spark's INT96 times have nanoseconds, but as such they overflow outside 1677 to 2262.
    file = parquet.ParquetFile(pyarrow.BufferReader(data), coerce_int96_timestamp_unit="us")
    table = file.read()
    for name in {x.path for x in file.schema if x.physical_type == "INT96"} & {*table.column_names}:
        fine = parquet.ParquetFile(pyarrow.BufferReader(data)).read([name])[name]
        if (abs(fine.to_numpy().astype("M8[us]") - table[name].to_numpy()).astype(int) <= 1).all():
            table = table.set_column(table.column_names.index(name), name, fine)
    return table


def _read_folder(folder: Path) -> Any:
    """The parts in the order of their numbers. A folder named `site=A` adds that column."""
    from urllib.parse import unquote

    pyarrow, tables = require_module("pyarrow"), []
    parts = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    for part in sorted(parts, key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(20), str(x))):
        if any(name.startswith(("_", ".")) for name in part.parts):
            continue
        table = _read_file((folder / part).read_bytes())
        for name, _, text in (unquote(x).partition("=") for x in part.parts[:-1] if "=" in x):
            value = None if text == "__HIVE_DEFAULT_PARTITION__" else text
            if name not in table.column_names:
                table = table.append_column(name, pyarrow.array([value] * len(table), "string"))
        tables.append(table)
    if not tables:
        raise ValueError("the folder holds no file")
    # Each part may keep its times in another unit, and the coarsest has room for them all.
    coarse = {x.name for table in tables for x in table.schema if x.type == pyarrow.timestamp("us")}
    for k, table in enumerate(tables):
        fields = (
            x.with_type(pyarrow.timestamp("us")) if x.name in coarse else x for x in table.schema
        )
        tables[k] = table.cast(pyarrow.schema(fields, table.schema.metadata), safe=False)
    return pyarrow.concat_tables(tables, promote_options="permissive")
