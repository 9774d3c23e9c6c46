import ctypes
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from plait.runtime import counters, loader
from plait.runtime.loader import Library, LinkError, define_symbol, load


def giving(number):
    return f"define i64 @f() {{ ret i64 {number} }}"


def call(library, returns=ctypes.c_int64):
    return ctypes.CFUNCTYPE(returns)(library.address("f"))()


def test_each_text_is_compiled_once():
    before = counters.compiles
    assert load(giving(9001)) is load(giving(9001))
    assert call(Library(giving(9001))) == 9001
    assert counters.compiles == before + 1


def test_a_second_process_compiles_only_what_was_damaged(run_python, tmp_path):
    program = f"""
        import ctypes
        from plait.runtime import counters, loader
        print(ctypes.CFUNCTYPE(ctypes.c_int64)(loader.load({giving(7)!r}).address("f"))(), counters.compiles)
    """
    assert [run_python(program, PLAIT_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["7 1", "7 0"]
    (entry,) = tmp_path.glob("*/*/*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert run_python(program, PLAIT_CACHE_DIR=str(tmp_path)) == "7 1"


def test_symbols_are_bound_when_code_is_loaded():
    text = """@test_cell = external global i8
declare double @exp2(double)
define double @f() {
  %x = load double, ptr @test_cell
  %y = call double @exp2(double %x)
  %z = fadd double %y, 0.25
  ret double %z
}"""
    for cell in (ctypes.c_double(3), ctypes.c_double(4)):
        define_symbol("test_cell", ctypes.addressof(cell))
        assert call(Library(text), ctypes.c_double) == 2**cell.value + 0.25


@pytest.mark.parametrize(("count", "data_bytes"), [(1, 0), (3, 4080), (600, 0), (600, 8)])
def test_there_is_room_for_any_number_of_outside_calls(count, data_bytes):
    lines = [f"@data = global [{data_bytes} x i8] zeroinitializer"] * bool(data_bytes)
    for k in range(count):
        define_symbol(f"test_call{k}", ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value)
        lines.append(f"declare void @test_call{k}()")
    lines += ["define i64 @f() {", *(f"call void @test_call{k}()" for k in range(count)), "ret i64 5 }"]
    assert call(Library("\n".join(lines))) == 5


def test_errors_are_exceptions():
    with pytest.raises(LinkError, match="no_such_function"):
        load("declare void @no_such_function()\ndefine void @f() { call void @no_such_function()\nret void }")
    with pytest.raises(LinkError, match="no_such_data"):
        load("@no_such_data = external global i8\ndefine ptr @f() { ret ptr @no_such_data }")
    with pytest.raises(LinkError, match="absent"):
        load(giving(1)).address("absent")
    with pytest.raises(RuntimeError, match="parsing"):
        load("define nonsense")


def test_threads_may_compile_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: call(Library(giving(k))), range(100, 140))) == list(range(100, 140))


def test_a_child_forked_during_a_compile_can_compile(run_python):
    program = """
        import itertools, os, threading
        from plait.runtime.loader import Library
        def compile_all(numbers):
            for k in numbers:
                Library(f"define i64 @f() {{ ret i64 {k} }}").address("f")
        threading.Thread(target=compile_all, args=[itertools.count(10**6)], daemon=True).start()
        for k in range(10):
            if os.fork() == 0:
                compile_all([-k])
                os._exit(0)
            print(os.wait()[1], end="")
    """
    assert run_python(program) == "0" * 10


def test_old_libraries_are_freed():
    first = weakref.ref(load(giving(-1)))
    for number in range(loader.RECENT_LIBRARIES):
        load(giving(20_000 + number))
    assert first() is None


def test_memory_stays_flat(run_python):
    program = """
        import resource
        from plait.runtime.loader import Library
        for k in range(600):
            if k == 100:
                before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            Library(f'@t = constant [8008 x i8] c"{k:08}{"x" * 8000}"').address("t")
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 500)
    """
    # llvmlite loses 1.5 kB with each pass builder. A library or a context that stayed would be 8 kB or more.
    assert float(run_python(program)) < 3
