"""Units are never converted, so those of a formula's columns must agree."""

import re
from collections.abc import Sequence

from catenary.errors import DataError
from catenary.record import ColumnUnits
from catenary.tables import Table
from catenary.tables.columns import single_column
from catenary.tables.hints import quote
from catenary.tables.numbers import Numbers, is_unit, plain_unit

_IN_NAME = re.compile(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]$|(%)$")
# Words under a header that are no unit. Any other may be one, so it is compared.
_STATISTIC = re.compile(
    r"(?i)mean|average|avg|median|value|err(or)?|uncertainty|±|\+/-?|(1 ?)?(σ|sigma)"
    r"|s\.?[de]\.?|sem|(std?|standard)\.? ?(dev(iation)?|err(or)?)?\.?"
)
_FRACTIONS = "%, with the sign in each cell"  # 5% is read as 0.05, and a 5 under "%" as 5


def units_of(table: Table, names: Sequence[str]) -> ColumnUnits:
    """Each column's unit in the cells, and that under its name or else at the end of it."""
    readers = (Numbers(single_column(table.frame[name])) for name in names)
    return tuple((x.unit, x.header_unit or _in_name(x.column.name)) for x in readers)


def require_units(table: Table, names: Sequence[str], units: ColumnUnits) -> None:
    """Refuse inputs whose units are not those of training."""
    for name, own in zip(names, units[:-1], strict=False):
        Numbers(single_column(table.frame[table.name(name)])).require_units(*own)


def require_error_units(table: Table, column: str, role: str, measured: tuple[str, str]) -> None:
    """Refuse errors in another unit than their values, or in percent of them."""
    own, wanted = _unit(*units_of(table, [column])[0]), _unit(*measured)
    is_relative = re.search(r"(?i)%|‰|percent", own)
    if own != wanted and ((own and wanted) or is_relative or wanted == _FRACTIONS):
        mine, theirs = (f"is in {x}" if x else "has no unit" for x in (own, wanted))
        raise DataError(
            f"{quote(column)} {mine}, but the {role} {theirs}. Write the errors in the same way "
            "as the values, and not relative to them."
        )


def _in_name(name: str) -> str:
    text = match[1] or match[2] if (match := _IN_NAME.search(name)) else ""
    return plain_unit(text) if is_unit(text) or "%" in text else ""


def _unit(in_cells: str, in_header: str) -> str:
    if in_cells == "%":
        return _FRACTIONS
    return in_cells or ("" if _STATISTIC.fullmatch(in_header) else in_header)
