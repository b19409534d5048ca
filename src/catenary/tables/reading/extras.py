"""The libraries that only reading files needs."""

import importlib
from typing import Any


def require_module(name: str) -> Any:
    """Import one, or say how to install them all."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"Reading this file needs {name}. Install the readers with: "
            "pip install pandas chardet clevercsv openpyxl pyarrow"
        ) from error
