"""Runs a script in a new interpreter, for tests that change or may end their process."""

import os
import subprocess
import sys

import pytest

UNSUPPORTED = 77  # the exit status of a script whose system lacks what it tests


def run_script(*pieces, **environment):
    """The finished process, which must have succeeded. The pieces are joined by line breaks."""
    command = [sys.executable, "-c", "\n".join(pieces)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)
    if done.returncode == UNSUPPORTED:
        pytest.skip("this system lacks the feature")
    assert done.returncode == 0, done.stderr
    return done
