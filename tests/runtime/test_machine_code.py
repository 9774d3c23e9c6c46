import ctypes
import os
import re
import threading

import llvmlite.binding as llvm
import pytest

from plait.codegen.builder import Module
from plait.ir.primitives import FLOAT64, INT64
from plait.runtime import machine_code
from plait.runtime.loader import Library
from plait.runtime.machine_code import Compilation

x86_only = pytest.mark.skipif("sse2" not in machine_code.host_features(), reason="reads x86 assembly")


def chain(number, length=100):
    steps = [
        f"%v{k + 1} = call double @llvm.fma.f64(double %v{k}, double 1.0, double {number}.0)" for k in range(length)
    ]
    return "\n".join(["define double @f(double %v0) {", *steps, f"ret double %v{length} }}"])


def value_of(compilation):
    library = Library(compilation)
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("f"))(0)


def test_compilations_of_both_kinds_run_at_once():
    compilations = [Compilation(chain(k), optimize=k % 3 > 0, threaded=True) for k in range(24)]
    assert list(map(value_of, compilations)) == [100 * k for k in range(24)]
    assert not any(compilation.running for compilation in compilations)


def test_the_caller_compiles_when_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert value_of(Compilation(chain(31), threaded=True)) == 3100


def test_ctrl_c_is_not_taken_for_a_thread_that_cannot_start(monkeypatch):
    def start_and_stumble(thread, start=threading.Thread.start):
        start(thread)
        with (lock := threading.Lock()):  # as in `Condition.wait`
            lock.release()
            raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", start_and_stumble)
    with pytest.raises(KeyboardInterrupt):
        Compilation(chain(33), threaded=True)


def test_a_failure_on_the_thread_is_raised_by_the_caller(monkeypatch):
    monkeypatch.setattr(machine_code, "_emit_to_memory", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Compilation(chain(32), threaded=True).result()


def test_ctrl_c_anywhere_in_a_compilation_does_no_harm(run_python):
    """It strikes as each function of llvmlite's is entered, among them the one that releases its lock."""
    program = """
        import faulthandler, gc, itertools, sys, threading
        from plait.runtime.loader import Compilation, Library
        faulthandler.dump_traceback_later(30, exit=True)
        sys.unraisablehook = lambda _: None
        def strike(frame, event, _):
            global countdown
            is_open = frame.f_code.co_name != "detach"  # llvmlite has just freed what that would mark as free
            if "llvmlite" in frame.f_code.co_filename and is_open and (countdown := countdown - 1) == -1:
                raise KeyboardInterrupt
        def compile(number):
            libraries.append(Library(Compilation(f"define i64 @f() {{ ret i64 {number} }}", threaded=True)))
        libraries = []
        compile(-1), gc.freeze()
        for number in itertools.count():
            countdown = number
            try:
                sys.settrace(strike)
                compile(number)
            except KeyboardInterrupt:
                pass
            sys.settrace(None)
            gc.collect()
            (other := threading.Thread(target=compile, args=[number])).start()
            other.join()
            if countdown >= 0:
                break
        print(number > 50)
    """
    assert run_python(program, PLAIT_CACHE_DIR=os.devnull) == "True"


def test_a_fork_and_the_exit_wait_for_llvm(run_python, tmp_path):
    program = """
        import os, threading, time
        from plait.runtime import machine_code
        emit, inside, ended = machine_code._emit_to_memory, threading.Semaphore(0), []
        def slow(*arguments):
            inside.release()
            time.sleep(0.1)
            ended.append(emit(*arguments))
            return ended[-1]
        def start(k):
            machine_code.Compilation(f"define i64 @f() {{ ret i64 {k} }}", threaded=True)
            inside.acquire()
        machine_code._emit_to_memory = slow
        start(0), start(1)
        if os.fork() == 0:
            seen = len(ended)
            machine_code.Compilation("", threaded=True).result()
            os._exit(seen)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        start(2)
    """
    assert run_python(program, PLAIT_CACHE_DIR=str(tmp_path)) == "2"
    assert len(list(tmp_path.glob("*/*/*"))) == 4


@x86_only
def test_constants_are_addressed_relative_to_the_code():
    assembly = machine_code.assembly("define double @f(double %x) { %y = fmul double %x, 1.7\nret double %y }")
    assert "%rip" in assembly
    assert "movabs" not in assembly


@x86_only
def test_wide_vectors_stay_wide_on_intel():
    module = llvm.parse_assembly("""define void @f(ptr %p) {
        %x = load <16 x float>, ptr %p
        %y = fmul <16 x float> %x, %x
        store <16 x float> %y, ptr %p
        ret void }""")
    assert "vmulps\t%zmm" in machine_code.target_machine("sapphirerapids", "").emit_assembly(module)


@x86_only
def test_the_registers_of_a_long_polynomial_take_turns():
    module = Module()
    with module.function("polynomial", [INT64] * 2) as (b, (address, length)), b.loop(0, length, 16) as at:
        numbers = address.pointer(FLOAT64)
        x = total = numbers.load(at, 16)
        for term in range(20):
            total = total * x + (term + 0.5)
        numbers[at] = total
    steps = "".join(name[0] for name in re.findall(r"(mul|add)pd", machine_code.assembly(str(module))))
    assert "mamama" not in steps and steps.count("m") >= 20


@x86_only
def test_no_shuffle_takes_an_instruction_that_stalls_avx():
    text = """define <4 x i64> @f(<4 x i8> %bytes) {
        %three = select <4 x i1> <i1 1, i1 1, i1 1, i1 0>, <4 x i8> %bytes, <4 x i8> zeroinitializer
        %wide = sext <4 x i8> %three to <4 x i64>
        ret <4 x i64> %wide }"""
    assert "extrq" not in machine_code.assembly(text)
