"""Compile kernels into the cache in another process, which may outlast this one."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from numba import config

_GATHERING_SECONDS = 2.0
_CACHE = {"NUMBA_CACHE_DIR": str(Path(config.CACHE_DIR).absolute())} if config.CACHE_DIR else {}
"""The program may change its folder later."""
_wanted: dict[tuple[str, str, object], Callable[[], bool]] = {}
_started: list[subprocess.Popen[bytes]] = []


def compile_later(module: str, name: str, signature: object, claim: Callable[[], bool]) -> None:
    """`claim` says whether the work is still this process's to start."""
    if not _wanted:
        timer = threading.Timer(_GATHERING_SECONDS, _start)
        timer.daemon = True
        timer.start()
    _wanted[module, name, signature] = claim


@atexit.register
def _start() -> None:
    asked = _wanted.copy()
    _wanted.clear()
    wanted = [request for request, claim in asked.items() if claim()]
    # Where Python is embedded, the executable is the program that embeds it.
    if not wanted or not Path(sys.executable).name.lower().startswith("python"):
        return
    variables = {"PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))} | _CACHE
    with contextlib.suppress(OSError):
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables,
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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_wanted.clear)  # they stay the parent's to start
