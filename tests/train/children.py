"""The command line in a child process that meets an accident, forked from one that is warm."""

import multiprocessing
import os
import resource
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch.distributed

import switchflow as sf
from switchflow.cli import app
from switchflow.data import statistics

PATHS = os.pathsep.join(
    str(Path(file).parents[up]) for file, up in ((__file__, 2), (sf.__file__, 1))
)
SMALL_SAMPLE = (3000, 3000)


class Child:
    """`switchflow <command>`, started in the current folder. See `_arrange` for the accidents."""

    def __init__(self, command, accident=None, environment=None):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.train.warm"])
        environment = environment or {}
        self.log = Path(f"log{environment.get('RANK', '')}").resolve()
        self.process = context.Process(
            target=_main, args=(command, accident, environment, self.log), daemon=True
        )
        with mock.patch.dict(os.environ, PYTHONPATH=PATHS, CUDA_VISIBLE_DEVICES=""):
            self.process.start()

    def wait(self):
        """The exit status, negative for a signal, and what went to standard error."""
        self.process.join(240)
        self.process.kill()
        return self.process.exitcode, self.log.read_text()


def _main(command, accident, environment, log):
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.stderr = log.open("w", buffering=1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    statistics.SAMPLE_ROWS = SMALL_SAMPLE
    if accident:
        _arrange(*accident)
    app(shlex.split(command))


def _arrange(moment, count, outcome):
    """At that call of a function, send this process a signal, or fill the disk."""
    owner, name = {
        "shuffle": (tempfile, "TemporaryFile"),
        "exchange": (torch.distributed, "all_reduce"),
        "write": (os, "fsync"),
        "finish": (sf.Sampler, "save"),
    }[moment]
    original, calls = getattr(owner, name), []

    def unlucky(*arguments, **keywords):
        calls.append(None)
        if len(calls) == count and outcome == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        elif len(calls) == count:
            os.kill(os.getpid(), outcome)
        return original(*arguments, **keywords)

    setattr(owner, name, unlucky)
