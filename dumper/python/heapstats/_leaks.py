"""Warms a scenario up, repeats it in rounds, and compares the dumps between those."""

from __future__ import annotations

import functools
import gc
import json
import os
import tempfile
import time
import warnings
from pathlib import Path
from typing import Callable

from ._command import Error, run
from ._dump import dump

# The length of each round, in percent of the warm-up. They differ, so that none keeps step with a cache that is pruned.
_ROUNDS = (13, 17, 23, 29, 37)


class Leak(AssertionError):
    """Memory has grown with each round. The text has the finding and its evidence."""


def _measure(tidy: Callable[[], object], folder: str) -> tuple[Path, int]:
    """Returns a new dump, and the bytes of its heap."""
    tidy()
    gc.collect()
    path = dump(folder)
    report = json.loads(run(path, "--json", "-o", folder).stdout)
    if report["incomplete"]:
        raise Error(f"the dump is incomplete, so it cannot show a leak: {report['notes']}")
    return path, report["bytes"]


@functools.lru_cache(maxsize=None)
def _rehearse() -> None:
    """The first measurement frees some kilobytes, which would hide a small leak in the first round."""
    with tempfile.TemporaryDirectory(prefix="heapstats-") as folder:
        _measure(lambda: None, folder)


def assert_no_leak(
    scenario: Callable[[], object],
    *,
    calls: int = 2000,
    seconds: float = 5,
    tolerance: int = 4,
    tidy: Callable[[], object] = lambda: None,
) -> None:
    """Raises `Leak` if the heap grows in every round, by more than `tolerance` bytes for each call of `scenario`.

    The warm-up ends after so many `calls` or `seconds`. `tidy` is called before each dump.
    """
    __tracebackhide__ = True
    _rehearse()
    deadline, made = time.monotonic() + seconds, 0
    while made < calls and time.monotonic() < deadline:
        scenario()
        made += 1
    with tempfile.TemporaryDirectory(prefix="heapstats-") as folder:
        first, before = _measure(tidy, folder)
        lengths = [made * percent // 100 + 3 for percent in _ROUNDS]
        for length in lengths:
            # The warm-up has shown the warnings, which a test runner would now pile up.
            with warnings.catch_warnings(record=True) as caught:
                for _ in range(length):
                    scenario()
            caught.clear()
            last, after = _measure(tidy, folder)
            if after - before <= length * tolerance:
                return
            before = after
        finding = os.fsdecode(run("check", first, last, f"--max-growth={sum(lengths) * tolerance}").stdout)
    raise Leak(f"memory has grown in each of {len(lengths)} rounds, over {sum(lengths)} calls\n{finding.rstrip()}")
