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


def test_an_import_that_ctrl_c_cuts_short_can_be_tried_again(run_python):
    program = """
        import sys, numpy as np, plait
        class Interrupter:
            def find_spec(self, name, *_):
                if name == "bytecode.cfg" or name == "llvmlite.binding.module":
                    if name not in struck:
                        struck.append(name)
                        raise KeyboardInterrupt
        struck, function = [], plait.jit(lambda x: x + 1, strict=True)
        sys.meta_path.insert(0, Interrupter())
        for _ in range(3):
            try:
                print(function(np.ones(1)))
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run_python(program).split() == ["interrupted", "interrupted", "[2.]"]


def test_a_fork_waits_for_each_late_import(run_python):
    program = """
        import sys, numpy as np, plait
        from plait.runtime import host
        class Watcher:
            def find_spec(self, name, *_):
                if name.startswith("plait") and not host.IMPORTING._is_owned():
                    print(name)
        sys.meta_path.insert(0, Watcher())
        plait.jit(lambda x: np.sort(x), strict=True).submit(np.ones(2)).result()
        plait.grad(lambda x: x.sum())(np.ones(2)), plait.ids.cumsum(np.arange(2)), plait.Engine(1).close()
    """
    assert run_python(program) == ""


def test_an_import_that_a_fork_waits_for_can_get_a_logger(run_python):
    program = """
        import faulthandler, os, threading, time
        from plait.runtime.imports import importing
        import logging
        faulthandler.dump_traceback_later(10, exit=True)
        def slow_import():
            with importing():
                inside.set(), time.sleep(0.1), print(logging.getLogger("late").name, flush=True)
        inside = threading.Event()
        threading.Thread(target=slow_import).start()
        inside.wait()
        os.wait() if os.fork() else os._exit(0)
    """
    assert run_python(program) == "late"
