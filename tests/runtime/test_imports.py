import gc

import pytest

from plait.runtime.imports import importing, late_import


@pytest.mark.parametrize("collecting", [False, True])
def test_the_collector_is_left_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with importing():
            assert not gc.isenabled()
        with pytest.raises(ImportError):
            late_import("plait.absent")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_a_call_imports_only_what_it_needs(run_python):
    program = """
        import sys, numpy as np, plait
        parts = "llvmlite.binding", "plait.derivatives.forward", "plait.codegen.algorithms", "plait.codegen.cuda"
        for function in (plait.jit(lambda x: x[1:]), plait.jit(lambda x: x + 1, strict=True)):
            function(np.ones(3))
            print([part for part in parts if part in sys.modules])
    """
    assert run_python(program).split("\n") == ["[]", "['llvmlite.binding']"]


def test_the_library_that_is_opened_ahead_is_the_one_that_llvmlite_loads(run_python):
    program = """
        import ctypes, os, threading
        from plait.runtime import host, imports
        opened, open_library = [], host.open_library
        host.open_library = lambda path: (open_library(path), opened.append(path))
        imports.start_opening_llvm()
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            thread.join()
        handle = ctypes.CDLL(opened[0], os.RTLD_NOLOAD)._handle
        import llvmlite.binding
        print(handle == llvmlite.binding.ffi.lib._handle)
    """
    assert run_python(program) == "True"
