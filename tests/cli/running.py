"""The command line, run in this process."""

import io
import shlex

import pandas as pd
from typer.testing import CliRunner

from switchflow.cli import app


def run(command, stdin=None, status=0):
    """The result of a command that ends with this status, and with no traceback."""
    result = CliRunner().invoke(app, shlex.split(command), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def table(command, stdin=None):
    """The CSV that a command prints."""
    return pd.read_csv(io.StringIO(run(command, stdin).stdout))


def error(command, stdin=None):
    """The one line that a command fails with."""
    result = run(command, stdin, status=1)
    [line] = [line for line in result.stderr.splitlines() if not line.startswith("note: ")]
    assert line.startswith("error: ")
    assert not result.stdout
    return line
