"""Standard input and other pipes, copied to disk for commands that read their rows twice."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from gramian.errors import GramianError


def _is_pipe(name: str) -> bool:
    if name == "-":
        return True
    return os.path.exists(name) and not (Path(name).is_file() or Path(name).is_dir())  # noqa: PTH110


@contextmanager
def spooled(names: list[str]) -> Iterator[list[str]]:
    """The same inputs, with each pipe replaced by a temporary file that bears its name."""
    if not any(map(_is_pipe, names)):
        yield names
        return
    with tempfile.TemporaryDirectory(prefix="gramian-") as folder:
        copies = {
            name: Path(folder, "standard input" if name == "-" else f"pipe {number}")
            for number, name in enumerate(names, 1)
            if _is_pipe(name)
        }
        for name, copy in copies.items():
            opened = nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
            with opened as pipe, copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
        try:
            yield [str(copies.get(name, name)) for name in names]
        except GramianError as error:
            raise GramianError(str(error).replace(folder + os.sep, "")) from None
