"""The files of Stata, SPSS and SAS."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gramian.errors import GramianError
from gramian.io.chunk import Partition, Request, label_of
from gramian.io.foreign import from_extra
from gramian.io.lazy_polars import pl, require_polars
from gramian.io.memory.tables import Table, table_partitions
from gramian.io.names import locate

READERS = {"dta": "read_dta", "sav": "read_sav", "sas7bdat": "read_sas7bdat", "xpt": "read_xport"}


def _labelled(values: pl.Series, labels: dict[Any, str]) -> pl.Series:
    """Levels in the order of their codes. Labels of only some values leave numbers as they are."""
    codes = sorted(values.drop_nulls().unique().to_list())
    if values.dtype == pl.String:
        return values.replace(labels).replace("", None)
    if not codes or not all(code in labels for code in codes):
        return values
    names = [labels[code] for code in codes]
    if len(set(names)) < len(names):  # two codes under one label are still two levels
        names = [f"{labels[code]} ({label_of(code)})" for code in codes]
    return values.replace_strict(codes, names, return_dtype=pl.Enum(names))


class StatisticalFile:
    """The columns in use are held in memory whole."""

    unlisted: frozenset[str] = frozenset()

    def __init__(self, path: str, kind: str, encoding: str | None) -> None:
        self.origin, self._kind, self._encoding = path, kind, encoding
        self.names = tuple(self._read(metadataonly=True)[1].column_names)

    def _read(self, **options: object) -> tuple[pl.DataFrame, Any]:
        require_polars()
        library = from_extra("pyreadstat", "stats")
        read = getattr(library, READERS[self._kind])
        try:
            frame, metadata = read(
                self.origin, output_format="polars", encoding=self._encoding, **options
            )
        except (library.ReadstatError, library.PyreadstatError, ValueError, OverflowError) as error:
            raise GramianError(
                f"Cannot read {self.origin} as a .{self._kind} file: {error}"
            ) from None
        return frame, metadata

    def partitions(self, request: Request) -> Iterator[Partition]:
        used = locate(self.names, (*request.columns, *request.verbatim), self.origin)
        frame, metadata = self._read(usecols=[self.names[at] for at in used.values() or [0]])
        labels = metadata.variable_value_labels
        columns = [_labelled(column, labels.get(column.name, {})) for column in frame]
        table = Table(frame.columns, frame.height, columns.__getitem__)
        return table_partitions(table, request, self.origin, share=1.0)
