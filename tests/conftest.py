import os
import tempfile

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache():
    """Tests neither read nor fill the user's cache of machine code."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CATENARY_CACHE"] = folder
        yield
