"""The fixture `no_leak`. pytest finds this module through the wheel's entry point."""

from __future__ import annotations

import functools
import logging
from typing import Callable

import pytest

from ._leaks import assert_no_leak


def _forget_log_records() -> None:
    for handler in logging.getLogger().handlers:
        if type(handler).__name__ == "LogCaptureHandler":
            handler.reset()  # type: ignore[attr-defined]


@pytest.fixture
def no_leak() -> Callable[..., None]:
    """`no_leak(scenario)` repeats the scenario, and fails if memory grows with each round."""
    return functools.partial(assert_no_leak, tidy=_forget_log_records)
