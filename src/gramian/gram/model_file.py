"""The model file: versioned JSON with a checksum. `docs/model-file.md` describes its content."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from gramian.errors import GramianError
from gramian.io.codec import DAMAGE, Document, require
from gramian.io.formats import named_format
from gramian.io.output import StrPath, atomic_path, require_path
from gramian.pickles import VERSION, too_new

FORMAT = "gramian-model"


def checksum(document: Document) -> str:
    content = {key: value for key, value in document.items() if key != "sha256"}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _holds_rows(path: Path) -> bool:
    with suppress(OSError):
        if (named_format(path) or path.suffix == ".json") and path.is_file():
            with path.open("rb") as file:
                start = file.read(64)
                is_json = named_format(path) is None and not start.lstrip().startswith(b"[")
                return bool(start) and FORMAT.encode() not in start and not is_json
    return False


def damaged(path: StrPath, error: Exception) -> GramianError:
    problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return GramianError(f"{path} is damaged, or is not a Gramian model file: {problem}.")


def write_document(path: StrPath, content: Document) -> None:
    # A model does not know what it was fitted to, so no file of rows is ever replaced.
    if _holds_rows(Path(require_path(path))):
        raise GramianError(f"{path} is a data file. Save the model under another name.")
    document = {"format": FORMAT, "version": VERSION, **content}
    document["sha256"] = checksum(document)
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", "ascii")


def read_document(path: StrPath) -> Document:
    """The file's content, in the version that it was written in."""
    require_path(path)
    try:
        with Path(path).open("rb") as file:
            require(file.peek(64).lstrip(b"\xef\xbb\xbf \r\n\t")[:1] == b"{", "it is not JSON")
            document: Document = json.load(file)
        require("coef" not in document, "--json prints a result, and --save writes a model")
        require(document["format"] == FORMAT, "its format has another name")
        if (version := document["version"]) <= VERSION:
            require(version in (1, VERSION), f"there is no format version {version}")
            require(document["sha256"] == checksum(document), "its checksum does not match")
            return document
    except OSError as error:
        raise GramianError(f"Cannot read {path}: {error.strerror}.") from None
    except DAMAGE as error:
        raise damaged(path, error) from None
    raise too_new(str(path), version)
