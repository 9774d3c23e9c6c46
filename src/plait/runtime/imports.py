"""The imports that a first call waits for."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.runtime import host


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Puts off forks, and the collector, which would spend a tenth of the time to find no garbage."""
    with host.IMPORTING:
        collecting, earlier = gc.isenabled(), set(sys.modules)
        try:
            gc.disable()
            yield
        except BaseException:
            _forget_orphans(set(sys.modules) - earlier)
            raise
        finally:
            if collecting:
                gc.enable()


def _forget_orphans(modules: set[str]) -> None:
    """After Ctrl-C, Python forgets half a package but keeps its modules, which the next try would not give it."""
    for name in sorted(modules):
        if (package := name.rpartition(".")[0]) and package not in sys.modules:
            sys.modules.pop(name, None)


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
