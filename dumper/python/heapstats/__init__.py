"""Dumps this process for the `heapstats` command, and tests code for leaks."""

from ._command import Error
from ._dump import dump
from ._leaks import Leak, assert_no_leak

__all__ = ["Error", "Leak", "assert_no_leak", "dump"]
