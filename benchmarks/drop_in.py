"""Run the installed scikit-learn's own tests of linear models, with Gramian's classes swapped in.

It prints the share that passes, among the tests that fit one of those; with -v, also the failures.
"""

import sys
from collections import Counter
from functools import wraps
from pathlib import Path

import pytest
from sklearn import linear_model

from gramian import sklearn as ours

SUBJECTS = [
    "base",
    "ridge",
    "coordinate_descent",
    "sparse_coordinate_descent",
    "bayes",
    "sgd",
    "common",
]


class Swap:
    """A plugin for pytest."""

    def __init__(self) -> None:
        self.fitted, self.outcomes = False, {}
        for name in ours.__all__:
            own = getattr(ours, name)
            own._data = self._watched(own._data)
            setattr(linear_model, name, own)

    def _watched(self, method):
        @wraps(method)
        def watched(*arguments, **options):
            self.fitted = True
            return method(*arguments, **options)

        return watched

    def pytest_runtest_setup(self) -> None:
        self.fitted = False

    def pytest_runtest_logreport(self, report) -> None:
        if report.when == "call" and self.fitted and not report.skipped:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.outcomes[report.nodeid] = (
                crash and " ".join(crash.message.split())[:150] if report.failed else None
            )


def main() -> None:
    folder, swap = Path(linear_model.__file__).parent / "tests", Swap()
    files = [str(folder / f"test_{subject}.py") for subject in SUBJECTS]
    quiet = ["-q", "--no-summary", "--tb=line", "-p", "no:cacheprovider", "-W", "ignore"]
    pytest.main([*files, *quiet, "-c", "/dev/null", "--rootdir", str(folder.parents[1])], [swap])
    failures = {name: cause for name, cause in swap.outcomes.items() if cause}
    if "-v" in sys.argv:
        causes = {name.partition("[")[0]: cause for name, cause in failures.items()}
        for name, count in Counter(name.partition("[")[0] for name in failures).most_common():
            print(count, name.rpartition("/")[2], causes[name])
    passed = len(swap.outcomes) - len(failures)
    print(f"{passed} of {len(swap.outcomes)} pass: {passed / len(swap.outcomes):.1%}")


if __name__ == "__main__":
    main()
