"""The `gramian` command: a thin front end with no statistics of its own."""

import gc
import os
import sys
import threading
import warnings
from collections.abc import Sequence

from gramian.errors import GramianError, GramianWarning, printable

_SHORT_RUN_SECONDS = 3


def _tell(kind: str, message: object) -> None:
    print(f"gramian: {kind}: {printable(str(message))}", file=sys.stderr)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _tell("warning", message)


def run(arguments: Sequence[str]) -> int:
    """Run the command and return its exit status."""
    from cyclopts import CycloptsError

    from gramian.cli.app import app

    with warnings.catch_warnings():
        warnings.simplefilter("default", GramianWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
            sys.stdout.flush()
        except CycloptsError as error:
            _tell("error", f"{error} See gramian --help.")
            return 2
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
            return 141
        except (GramianError, OSError, MemoryError) as error:
            _tell("error", error if str(error) else "There is not enough memory.")
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Searching the imported modules for garbage, now and at exit, nearly doubles a short run.
    gc.disable()
    resume = threading.Timer(_SHORT_RUN_SECONDS, gc.enable)
    resume.daemon = True
    resume.start()
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
