import os
import signal
from pathlib import Path

import pytest

SLOW = (
    "tests/execution/",
    "tests/sklearn/",
    "_against_r.py",
    "test_device_arrays.py",
    "test_correlated_results.py",
    "test_differential.py",
    "test_environment.py",
    "test_gate.py",
    "test_interpreter.py",
    "test_limits.py",
    "test_wide.py",
    "only_our_error",
    "intervals_cover",
    "passes_the_type_checker",
    "generated_folders",
    "chance_makes_no_totals",
    "other_packages_get_wrong",
    "only_a_bound",
)
"""Parts of the names of tests that start processes, fuzz, simulate or have hundreds of cases."""


def pytest_collection_modifyitems(items):
    for item in items:
        if any(part in item.nodeid for part in SLOW):
            item.add_marker(pytest.mark.slow)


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
