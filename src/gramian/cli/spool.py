"""Standard input and other pipes, copied to disk for commands that read their rows twice."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from gramian.errors import GramianError

_PREFIX = "gramian-"


def _is_pipe(name: str) -> bool:
    if name == "-":
        return True
    return os.path.exists(name) and not (Path(name).is_file() or Path(name).is_dir())  # noqa: PTH110


def unspooled(text: str) -> str:
    """Text that names a pipe's copy as it would the pipe."""
    folder = re.escape(f"{tempfile.gettempdir()}{os.sep}{_PREFIX}")
    return re.sub(rf"{folder}\w+.(?=standard\sinput|pipe\s)", "", text)


@contextmanager
def spooled(names: list[str]) -> Iterator[list[str]]:
    """The same inputs, with each pipe replaced by a temporary file that bears its name."""
    if not any(map(_is_pipe, names)):
        yield names
        return
    from gramian.io.output import temporary
    from gramian.io.text.compression import read_up_to

    with temporary(Path(tempfile.mkdtemp(prefix=_PREFIX))) as folder:
        copies = {
            name: Path(folder, "standard input" if name == "-" else f"pipe {number}")
            for number, name in enumerate(names, 1)
            if _is_pipe(name)
        }
        for name, copy in copies.items():
            opened = nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
            with opened as pipe, copy.open("wb") as file:
                while data := read_up_to(pipe, 1 << 20):
                    file.write(data)
        try:
            yield [str(copies.get(name, name)) for name in names]
        except GramianError as error:
            raise GramianError(unspooled(str(error))) from None
