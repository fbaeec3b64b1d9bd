"""Write output files whole or not at all."""

from __future__ import annotations

import gzip
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import IO, TYPE_CHECKING, Any

from gramian.errors import GramianError, printable
from gramian.io.lazy_polars import pl

if TYPE_CHECKING:
    from gramian.io.chunk import Source

StrPath = str | os.PathLike[str]
_FORMULA = r"^(\s*[=+@\t\r-])"
_SIGNED_NUMBER = r"^[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"


def require_path(path: object) -> StrPath:
    if not isinstance(path, str | os.PathLike):
        raise GramianError(f"A path is needed here, not a value of type {type(path).__name__}.")
    return path


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Remove a file or folder at the end, also if that is a signal which would skip `finally`."""

    def remove() -> None:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def stop(number: int, frame: FrameType | None) -> None:
        remove()
        signal.signal(number, before[number])
        signal.raise_signal(number)

    before: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (
            getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
        ):
            handler = signal.getsignal(number)
            # A handler of the user's own may mean to go on.
            if handler == signal.SIG_DFL or getattr(handler, "__module__", None) == __name__:
                before[number] = signal.signal(number, stop)
    try:
        yield path
    finally:
        remove()
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """A temporary path beside `path`, which replaces it if the block succeeds."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A device or a pipe cannot be replaced, and a folder fails when it is opened.
            yield Path(path)
            return
        target = Path(os.path.realpath(path))
        with temporary(target.with_name(f".{os.urandom(8).hex()}{target.suffix}")) as partial:
            partial.touch(exist_ok=False)
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(target)
    except OSError as error:
        raise GramianError(f"Cannot write {path}: {error.strerror or error}.") from error


def output_path(out: object) -> StrPath:
    if not isinstance(out, str | os.PathLike):
        raise GramianError("The output must be a path. Give arrays as one source, the pair (X, y).")
    return out


def refuse_overwriting(out: StrPath, source: Source | Iterable[StrPath]) -> None:
    """Raise if `out` is, under any name, one of the source's files or of the paths given."""
    for path in source if isinstance(source, Iterable) else source.paths:
        with suppress(OSError):
            if out != "-" and Path(out).samefile(path):
                raise GramianError(f"The output {out} is also an input. Choose another name.")


def write_frames(
    frames: Iterable[pl.DataFrame], out: StrPath, inputs: Source | Iterable[StrPath] = ()
) -> None:
    """Stream frames to CSV, TSV (either gzipped), Parquet or, for "-", standard output."""
    if out == "-":
        for text in _as_csv(frames, ","):
            if sys.stdout.isatty():
                sys.stdout.write("\n".join(map(printable, text.split("\n"))))
            elif hasattr(sys.stdout, "buffer"):  # a file is UTF-8, whatever the locale
                sys.stdout.flush()
                sys.stdout.buffer.write(text.encode())
            else:
                sys.stdout.write(text)
        sys.stdout.flush()
        return
    refuse_overwriting(require_path(out), inputs)
    name = Path(out).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    parquet = name.endswith((".parquet", ".pq"))
    if not parquet and suffix not in ("", ".csv", ".tsv", ".txt"):
        raise GramianError(f"Cannot write {out}: the name must end in .csv, .tsv, .gz or .parquet.")
    with atomic_path(out) as path, ExitStack() as stack:
        file: Any = stack.enter_context(path.open("wb"))
        if parquet:
            _write_parquet(frames, file)
            return
        if name.endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        for text in _as_csv(frames, "\t" if suffix == ".tsv" else ","):
            file.write(text.encode())


def _defused(text: pl.Series) -> pl.Series:
    """Text with an apostrophe before whatever a spreadsheet would run as a formula."""
    is_number = text.str.contains(_SIGNED_NUMBER).fill_null(False)
    return text.zip_with(is_number, text.str.replace(_FORMULA, "'$1"))


def _as_csv(frames: Iterable[pl.DataFrame], delimiter: str) -> Iterator[str]:
    for number, frame in enumerate(frames):
        if number == 0:
            names = _defused(pl.Series(frame.columns, dtype=pl.String))
            header = pl.DataFrame([names.to_list()], orient="row")
            yield header.write_csv(include_header=False, separator=delimiter)
        columns, blank = [], None
        if all(column.has_nulls() for column in frame):
            blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
        for column in frame:
            if blank is not None and column.dtype.is_float():  # readers pass over an empty row
                column = column.set(blank, float("nan"))
            elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column = _defused(column.cast(pl.String))
            elif column.dtype == pl.Duration:
                column = column.dt.to_string("iso")
            elif column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
                raise GramianError(f"CSV cannot hold column {column.name!r}. Write Parquet.")
            columns.append(column)
        yield pl.DataFrame(columns).write_csv(include_header=False, separator=delimiter)


def _write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        writer = None
        for frame in frames:
            table = frame.to_arrow()
            if writer is None:
                # A column that starts empty has no type yet; text can hold any that follows.
                schema = frame.cast({pl.Null: pl.String}).to_arrow().schema
                writer = stack.enter_context(pq.ParquetWriter(file, schema))
            try:
                table = table.cast(writer.schema)
            except (pa.ArrowException, ValueError) as error:
                raise GramianError(f"A column to write changes its type: {error}") from None
            writer.write_table(table)
        if writer is None:
            pq.write_table(pa.table({}), file)
