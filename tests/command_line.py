"""Running the command line in this process."""

import contextlib
import io
import shlex
from typing import NamedTuple

import pandas as pd
import pytest

from catenary.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def frame(self):
        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


def run(line):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        main(shlex.split(line))
    return Result(ending.value.code, *(x.buffer.getvalue().decode() for x in (out, err)))
