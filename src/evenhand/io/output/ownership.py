"""Tell the files that evenhand wrote, which it may replace, from everyone else's."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

import polars as pl

MARK = "evenhand"

_ATTRIBUTE = f"user.{MARK}"
_START = 1 << 16
_MARKED_TEXT = re.compile(rb'\A\{\s*"evenhand"\s*:|(?s:\A\s*<.{0,2000}?<meta name="generator" content="evenhand")')
_MODEL = re.compile(rb'(?s)\A.{8}\{"__metadata__":\{[^}]*"evenhand":')


def is_model(path: Path) -> bool:
    return _MODEL.match(_start(path)) is not None


def is_ours(path: Path) -> bool:
    """Whether the file says that evenhand wrote it, or still has the checksum that `claim` recorded."""
    if _says_so(path):
        return True
    recorded = []
    with suppress(OSError, AttributeError):
        recorded.append(os.getxattr(path, _ATTRIBUTE))
    with suppress(OSError):
        recorded.append(note_of(path).read_bytes())
    return bool(recorded) and _checksum(path) in recorded


def claim(path: Path) -> None:
    """Record a new file as ours. CSV and the like have no room for a mark, so theirs is kept outside the contents."""
    if not is_ours(path):
        checksum = _checksum(path)
        try:
            os.setxattr(path, _ATTRIBUTE, checksum)
        except OSError, AttributeError:  # Not Linux, or a file system without extended attributes.
            note_of(path).write_bytes(checksum)


def note_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{MARK}")


def is_note(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == f".{MARK}"


def note_in(path: str | os.PathLike[str], name: str) -> str | None:
    """What `write_table` was given to keep in this Parquet file."""
    if os.path.isfile(path := os.path.expanduser(path)):  # A pipe can be read only once.
        with suppress(pl.exceptions.PolarsError, OSError), open(path, "rb") as file:
            if file.read(4) == b"PAR1":
                file.seek(0)
                return pl.read_parquet_metadata(file).get(name)
    return None


def _says_so(path: Path) -> bool:
    start = _start(path)
    if start.startswith(b"PAR1"):
        with suppress(pl.exceptions.PolarsError, OSError), path.open("rb") as file:
            return MARK in pl.read_parquet_metadata(file)
    return bool(_MODEL.match(start) or _MARKED_TEXT.match(start))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START)


def _checksum(path: Path) -> bytes:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
        return f"{file.tell()} {total:08x}".encode()
