import os
import signal

import pytest


@pytest.fixture
def signal_at(monkeypatch):
    """Send this process a signal while it writes that checkpoint, counted from now."""
    fsync, before = os.fsync, signal.signal(signal.SIGINT, signal.default_int_handler)

    def arrange(count, number=signal.SIGINT):
        written = []

        def unlucky(descriptor):
            written.append(fsync(descriptor))
            if len(written) == count:
                signal.raise_signal(number)

        monkeypatch.setattr(os, "fsync", unlucky)

    yield arrange
    signal.signal(signal.SIGINT, before)
