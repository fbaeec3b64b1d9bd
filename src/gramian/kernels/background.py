"""Compile kernels into the cache in another process, which may outlast this one."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

_GATHERING_SECONDS = 2.0
_wanted: list[tuple[str, str, object]] = []
_started: list[subprocess.Popen[bytes]] = []


def compile_later(module: str, name: str, signature: object) -> None:
    if not _wanted:
        timer = threading.Timer(_GATHERING_SECONDS, _start)
        timer.daemon = True
        timer.start()
    _wanted.append((module, name, signature))


@atexit.register
def _start() -> None:
    wanted, _wanted[:] = _wanted[:], []
    # Where Python is embedded, the executable is the program that embeds it.
    if not wanted or not Path(sys.executable).name.lower().startswith("python"):
        return
    with contextlib.suppress(OSError):
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
        _started[:] = [*(each for each in _started if each.poll() is None), child]
        assert child.stdin is not None
        with child.stdin as pipe:
            pickle.dump(wanted, pipe)


def serve() -> None:
    wanted = pickle.load(sys.stdin.buffer)
    if hasattr(os, "nice"):
        os.nice(10)
    for module, name, signature in wanted:
        getattr(import_module(module), name).compile(signature)
