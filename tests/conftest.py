import os
import signal
from pathlib import Path

import pytest


def pytest_configure():
    # A shell starts background jobs, and so some CI runs, with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["GRAMIAN_ALWAYS_COMPILE"] = "1"  # the interpreter has tests of its own


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        reason = "the public data sets are not in ../shared/data"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder
