"""The imports that a first call waits for."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.runtime import host


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Puts off forks, and the collector, which would spend a tenth of the time to find no garbage."""
    with host.IMPORTING:
        collecting = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if collecting:
                gc.enable()


@functools.cache
def late_import(name: str) -> Any:
    with importing():
        return importlib.import_module(name)


@functools.cache
def start_opening_llvm() -> None:
    """Importing llvmlite would hold the GIL while the system links its library. This does that on another thread."""
    utils = late_import("llvmlite.utils")
    library = Path(utils.__file__).with_name("binding") / utils.get_library_name()
    host.start_thread(functools.partial(host.open_library, library))
