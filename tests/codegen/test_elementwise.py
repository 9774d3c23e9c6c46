"""The exact operations against NumPy, bit for bit. The inexact ones are tested in math/."""

import itertools
import re
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest
from elementwise_kernels import assert_same_bits, operands_for, run_map

from plait.codegen.builder import Module
from plait.codegen.elementwise import apply, cast, cost, supports

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [np.dtype(code) for code in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]]
UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in [*vars(np).values(), np._core.umath.clip]
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and ufunc.signature is None
}
INEXACT = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "logaddexp2"),
    *("power", "float_power", "cbrt", "hypot"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
}


def loops(ufunc):
    signatures = (tuple(map(np.dtype, types.partition("->")[0])) for types in ufunc.types)
    return list(dict.fromkeys(dtypes for dtypes in signatures if all(dtype in DTYPES for dtype in dtypes)))


def is_exact(op, dtypes):
    return op not in INEXACT or dtypes[0].kind != "f"


@pytest.mark.parametrize("op", [op for op in UFUNCS if any(is_exact(op, dtypes) for dtypes in loops(UFUNCS[op]))])
def test_exact_operations_match_numpy(op):
    for dtypes in filter(partial(is_exact, op), loops(UFUNCS[op])):
        operands = operands_for(dtypes)
        if op == "power":
            operands[1] = np.maximum(operands[1], 0)
        if op == "reciprocal" and dtypes[0].kind != "f":  # NumPy casts an infinity.
            operands[0] = operands[0][operands[0] != 0]
        expected = UFUNCS[op](*operands)
        for lanes in (1, 16):
            actual = run_map(partial(apply, op), *operands, lanes=lanes)
            if op in ("maximum", "minimum", "fmax", "fmin", "clip"):  # The sign of a zero is left to chance.
                actual = np.where(actual == expected, expected, actual)
            assert_same_bits(actual, expected, operands)


@pytest.mark.parametrize("op", UFUNCS)
def test_every_loop_is_supported_and_has_a_cost(op):
    for dtypes in loops(UFUNCS[op]):
        assert supports(op, dtypes)
        assert cost(op, dtypes[0]) >= 0


def test_other_dtypes_and_operations_are_not_supported():
    for code in ("f2", "c16", "g", "O", "m8[s]", ">f8"):
        assert not supports("add", [np.dtype(code)] * 2)
    assert not supports("sqrt", [np.dtype("i8")])
    assert not supports("modf", [np.dtype("f8")])


def test_costs_rank_operations():
    real = np.dtype("f8")
    assert cost("positive", real) < cost("add", real) == 1 < cost("divide", real) < cost("remainder", real)
    assert cost("select", real) == 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_select(dtype):
    operands = operands_for([bool, dtype, dtype])
    assert supports("select", [x.dtype for x in operands])
    assert_same_bits(run_map(partial(apply, "select"), *operands, lanes=8), np.where(*operands), operands)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_match_numpy(source):
    for target, lanes in itertools.product(DTYPES, (1, 16)):
        (x,) = operands_for([source])
        if source.kind == "f" and target.kind in "iu":
            info = np.iinfo(target)
            x = x[[info.min - 1 < number < info.max + 1 for number in x.tolist()]]
        assert_same_bits(run_map(partial(cast, dtype=target), x, lanes=lanes), x.astype(target), [x])


@pytest.mark.parametrize("target", ["u1", "i1", "u2", "u4", "u8"])
def test_floats_wrap_into_narrow_and_unsigned_integers(target):
    x = np.array([-1.5, -300.0, 300.7, 70000.0])
    assert_same_bits(run_map(partial(cast, dtype=target), x, lanes=4), x.astype("i8").astype(target), [x])


@pytest.mark.parametrize(("cpu", "lanes"), [("haswell", 8), ("sm_80", 1)])
def test_other_targets_need_no_library(cpu, lanes):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = Module()
    for op, dtype in itertools.product(UFUNCS, map(np.dtype, ["i8", "f4", "f8"])):
        if (dtype,) * UFUNCS[op].nin in loops(UFUNCS[op]):
            with module.function(f"{op}_{dtype}", [np.int64]) as (_, (address,)):
                result = apply(op, *(address.pointer(dtype).load(k * lanes, lanes) for k in range(UFUNCS[op].nin)))
                address.pointer(result.dtype)[0] = result
    target = llvm.Target.from_triple("x86_64-linux-gnu" if cpu == "haswell" else "nvptx64-nvidia-cuda")
    assembly = target.create_target_machine(cpu, codemodel="small").emit_assembly(llvm.parse_assembly(str(module)))
    callees = set(re.findall(r"\bcall(?:q|\.uni)\s+(?:\(\w+\),\s+)?(\w+)", assembly))
    assert callees
    assert callees <= set(module.definitions)
