"""A dump from inside the process, which needs no right to ptrace."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path
from typing import Callable

from ._command import Error, run

_Tell = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
_dump_into: Callable[[bytes, object], bool] | None = None


def _load(folder: Path) -> Callable[[bytes, object], bool]:
    # Under `heapstats run` the library is there already, and has the allocation sites.
    library = ctypes.CDLL(None)
    if not hasattr(library, "heapstats_dump_into"):
        library = ctypes.CDLL(os.fsdecode(run("library", folder).stdout))
    library.heapstats_dump_into.restype = ctypes.c_bool
    return library.heapstats_dump_into


def dump(folder: str | os.PathLike[str] = ".") -> Path:
    """Writes `heap.dump.<pid>.<n>` into `folder`, and returns its path. Other threads stop only for one `fork`."""
    global _dump_into
    folder = Path(folder).absolute()
    _dump_into = _dump_into or _load(folder)
    told: list[str] = []
    tell = _Tell(lambda start, length: told.append(os.fsdecode(ctypes.string_at(start, length))))
    if not _dump_into(os.fsencode(folder), tell):
        raise Error(told[0])
    return Path(told[0])
