"""The builtin that runs a plan: it checks its arguments, allocates, launches the kernels and builds the result.

It gives a tuple of the outputs; None if the arguments do not fit the plan; False if a check failed.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence

from plait.codegen.builder import Builder, Exit, Module, Variable
from plait.codegen.cpu import objects
from plait.codegen.cpu.bands import Band
from plait.codegen.cpu.folds import PARTIAL_WORDS
from plait.codegen.cpu.kernels import Argument, KernelCode, Partials
from plait.codegen.cpu.linker import UNOPTIMIZED
from plait.codegen.cpu.objects import ArrayObject, known_object
from plait.codegen.cpu.overlap import overlap
from plait.codegen.cpu.scopes import Scope, SharedScope
from plait.codegen.cpu.wavefront import run_band
from plait.codegen.statements import evaluate
from plait.codegen.values import INT32, UINT64, Pointer, Value, larger, smaller
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import MAX_BLOCKS, Kernel
from plait.ir.plan import Allocate, Buffer, Call, Launch, Limit, Measure, Plan, Release, Require, Reuse, Step, Stride
from plait.ir.primitives import BOOL, FLOAT64, INT64, LONGEST_ARRAY
from plait.ir.sizes import Size, Symbol

NAME = "launch"
_DONE, _NO_FIT, _FAILED, _RAISED = range(4)  # Where colors end differently, the largest counts.
_TOTALS_ON_STACK = 2
# The bytes in all of a plan's arrays from which a thread pays for its start. A call does more work for each.
_WORTH_A_THREAD, _WORTH_A_THREAD_WITH_CALLS = 1 << 22, 1 << 17


def define_launcher(
    module: Module, plan: Plan, kernels: Mapping[Kernel, KernelCode], first: Sequence[Step | Band]
) -> None:
    """`first` stands for the first stretch.

    The builtin's `self` must be a tuple that starts with one Python function for each call in the plan.
    """
    with module.function(NAME, [INT64] * 3, INT64, UNOPTIMIZED) as (b, (functions, arguments, count)):
        # Every array that the launcher makes has a slot, and whatever is in one at the end is released.
        slots = len(set(plan.buffers.values()))
        owned, outcome, result = b.stack(INT64, slots), b.variable(_NO_FIT), b.variable(0)
        heap = b.variable(0)
        with b.loop(0, slots) as slot:
            owned[slot] = 0
        with b.block() as way_out:
            way_out.when(count != len(plan.graph.parameters))
            launcher = _Launcher(b, plan, kernels, Scope(functions, owned, {}, {}, {}, {}), outcome, way_out)
            launcher.accept(arguments.pointer(INT64))
            launcher.reserve_partials(heap)
            for step in first:
                launcher.run(step)
            if len(plan.stretches) > 1:
                launcher.run_colors()
            result.value = launcher.outputs()
        with b.loop(0, slots) as slot, b.when(owned[slot] != 0):
            objects.release(owned[slot])
        with b.when(heap.value != 0):
            b.call("free", heap.value, returns=None)
        for code, answer in ((_NO_FIT, None), (_FAILED, False)):
            with b.when(outcome.value == code):
                result.value = objects.new_reference(known_object(b, answer))
        b.leave(result.value)


class _Launcher:
    def __init__(
        self,
        b: Builder,
        plan: Plan,
        kernels: Mapping[Kernel, KernelCode],
        scope: Scope,
        outcome: Variable,
        way_out: Exit,
    ) -> None:
        self.b, self.plan, self.kernels, self.outcome, self.way_out = b, plan, kernels, outcome, way_out
        self.slots = {buffer: slot for slot, buffer in enumerate(dict.fromkeys(plan.buffers.values()))}
        self.frame = b.stack(INT64, max((code.frame_words for code in kernels.values()), default=1))
        self.calls = {step: number for number, step in enumerate(s for s in plan.steps if isinstance(s, Call))}
        self._enter(scope)
        self.started = self.committed = False

    def _enter(self, scope: Scope) -> None:
        self.scope = scope
        self.functions, self.owned, self.known, self.data, self.objects, self.partials = scope

    def size(self, size: Size) -> Value:
        return evaluate(self.b, size, self.known.__getitem__)

    def require(self, *conditions: Value, otherwise: int | None = None) -> None:
        with self.b.when(~functools.reduce(operator.and_, conditions), rare=True):
            self.outcome.value = (_FAILED if self.started else _NO_FIT) if otherwise is None else otherwise
            self.way_out.now()

    # Arguments

    def accept(self, arguments: Pointer) -> None:
        parameters = self.plan.graph.parameters
        dimensions: list[tuple[Size, Value]] = []
        for number, parameter in enumerate(parameters):
            buffer = self.plan.buffers[parameter]
            self.objects[buffer] = argument = arguments[number]
            if parameter["layout"] == "python":
                self.data[buffer] = self.b.stack(parameter.dtype)
                self.data[buffer][0] = self._unboxed(argument, parameter)
            else:
                dimensions += zip(parameter.shape, self._accept_array(ArrayObject(argument), parameter), strict=True)
        conditions = [self.b.constant(True, BOOL)]
        for size, extent in dimensions:
            if isinstance(symbol := sizes.as_atom(size), Symbol) and symbol not in self.known:
                self.known[symbol] = extent
                conditions += [extent >= symbol.minimum, extent < LONGEST_ARRAY]  # a broadcast array may be longer
        conditions += [extent == self.size(size) for size, extent in dimensions if self.size(size) is not extent]
        conditions += [self._elements_are_apart(parameter) for parameter in self.plan.graph.writes]
        self.require(*conditions)
        if self.plan.graph.writes:
            self._require_no_overlap()

    def _require_no_overlap(self) -> None:
        """Compares each written argument with every other, in loops, since there may be hundreds."""
        b, written = self.b, self.plan.graph.writes
        arrays = [*written, *(p for p in self.plan.graph.parameters if p["layout"] != "python" and p not in written)]
        lows, highs = b.stack(INT64, len(arrays)), b.stack(INT64, len(arrays))
        for number, parameter in enumerate(arrays):
            lows[number], highs[number] = self._addresses(parameter)
        with b.loop(0, len(written)) as one, b.loop(one + 1, len(arrays)) as other:
            self.require(smaller(highs[one], highs[other]) <= larger(lows[one], lows[other]))

    def _unboxed(self, argument: Value, parameter: Node) -> Value:
        b = self.b
        self.require(objects.has_type(argument, type(parameter.dtype.type().item())))
        if parameter.dtype != INT64:
            return argument == known_object(b, True) if parameter.dtype == BOOL else objects.float_value(argument)
        overflow = b.stack(INT32)
        value = b.call("PyLong_AsLongLongAndOverflow", argument, overflow)
        self.require(overflow[0] == 0)
        return value

    def _accept_array(self, array: ArrayObject, parameter: Node) -> list[Value]:
        buffer, itemsize = self.plan.buffers[parameter], parameter.dtype.itemsize
        rank, dtype = buffer.shown
        flags = objects.ALIGNED | objects.WRITEABLE * (parameter in self.plan.graph.writes)
        flags |= objects.C_CONTIGUOUS * (parameter["layout"] == "contiguous")
        self.require(array.is_ndarray)
        self.require(array.has_dtype(dtype), array.ndim == rank, array.flags & flags == flags)
        self.data[buffer] = array.data(parameter.dtype)
        if parameter["layout"] != "contiguous":
            for axis, stride in enumerate(buffer.strides[:rank]):
                actual = array.stride(axis) >> (itemsize.bit_length() - 1)
                if isinstance(symbol := sizes.as_atom(stride), Stride):
                    self.known[symbol] = actual
                else:
                    self.require((actual == self.size(stride)) | (array.dim(axis) <= 1))
        return [array.dim(axis) for axis in range(rank)] + [self.b.constant(2)] * buffer.paired

    def _addresses(self, parameter: Node) -> tuple[Value, Value]:
        """The bytes from an argument's lowest element to past its highest."""
        buffer, itemsize = self.plan.buffers[parameter], parameter.dtype.itemsize
        low = self.data[buffer].address
        if parameter["layout"] == "contiguous":
            return low, low + self.size(sizes.product(parameter.shape) * itemsize)
        high = low + itemsize
        for extent, stride in zip(parameter.shape, buffer.strides, strict=True):
            reach = larger(self.size(extent - 1), 0) * self.size(stride * itemsize)
            low, high = low + smaller(reach, 0), high + larger(reach, 0)
        return low, high

    def _elements_are_apart(self, parameter: Node) -> Value:
        """Sure to hold if each axis steps over all those after it, which stride tricks need not do."""
        apart, reach = self.b.constant(True, BOOL), self.b.constant(0)
        if parameter["layout"] != "contiguous":
            for extent, stride in reversed(
                list(zip(parameter.shape, self.plan.buffers[parameter].strides, strict=True))
            ):
                steps, step = larger(self.size(extent - 1), 0), abs(self.size(stride))
                apart, reach = apart & ((steps == 0) | (step > reach)), reach + steps * step
        return apart

    # Steps

    def reserve_partials(self, heap: Variable) -> None:
        """A thread's stack may be small, so many totals share a block that is left in `heap`."""
        totals, words = [total for kernel in self.kernels for total in kernel.totals], MAX_BLOCKS * PARTIAL_WORDS
        if len(totals) <= _TOTALS_ON_STACK:
            block = self.b.stack(INT64, len(totals) * words)
        else:
            heap.value = address = self.b.call("malloc", len(totals) * words * INT64.itemsize)
            self._require_memory(address != 0)
            block = address.pointer(INT64)
        self.partials.update({total: block + number * words for number, total in enumerate(totals)})

    def _require_memory(self, enough: Value) -> None:
        with self.b.when(~enough, rare=True):
            self.b.call("PyErr_NoMemory")
        self.require(enough, otherwise=_RAISED)

    def run(self, step: Step | Band) -> None:
        b = self.b
        match step:
            case Require(size):
                self.require(self.size(size) >= 0)
            case Limit(shape):
                extents = (self.size(extent).to(FLOAT64) for extent in shape)
                self.require(functools.reduce(operator.mul, extents) < LONGEST_ARRAY, otherwise=_FAILED)
            case Measure(node) if node.defines:
                self.known[node.defines] = length = self.data[self.plan.buffers[node.inputs[0]]][0]
                self.started = True
                self.require(length.to(UINT64) < LONGEST_ARRAY)
            case Allocate(buffer) if buffer.is_array:
                self._allocate(buffer)
            case Allocate(buffer) if buffer not in self.data:
                self.data[buffer] = b.stack(buffer.dtype)
            case Reuse(buffer, donor):
                self.owned[self.slots[donor]] = 0
                self._own(buffer, self.objects[donor])
            case Release(buffer) if buffer.is_array:
                objects.release(self.objects[buffer])
                self.owned[self.slots[buffer]] = 0
            case Launch(kernel):
                self._launch(kernel)
            case Call():
                self._call(step)
            case Band():
                self._launch_band(step)

    def run_colors(self) -> None:
        """Runs all stretches after the first. They are one function, and keep what they know in this one's frame."""
        b, plan = self.b, self.plan
        for step in plan.steps:
            if isinstance(step, Allocate) and not step.buffer.is_array:
                self.run(step)
        arrays = [buffer for buffer in self.slots if all(each in self.known for each in sizes.symbols(buffer.nbytes))]
        enough = _WORTH_A_THREAD_WITH_CALLS if self.calls else _WORTH_A_THREAD
        threaded = self.size(sum(buffer.nbytes for buffer in arrays)) >= enough
        shared = SharedScope(b, self.scope, plan)
        with b.module.function("stretch", [INT64] * 2, INT64, UNOPTIMIZED) as (inner, (address, wanted)):
            outcome = inner.variable(_DONE)
            with inner.block() as way_out:
                launcher = _Launcher(inner, plan, self.kernels, shared.at(address.pointer(INT64)), outcome, way_out)
                # Another color may have written an argument, so Ctrl-C must not end the call.
                launcher.started, launcher.committed = True, bool(plan.graph.writes)
                for number, stretch in enumerate(plan.stretches[1:], 1):
                    with inner.when(wanted == number):
                        for step in stretch.steps:
                            launcher.run(step)
            inner.leave(outcome.value)
        self.outcome.value = overlap(b, b.symbol("stretch"), shared.words, plan.stretches, threaded)
        self.way_out.when(self.outcome.value != _DONE)
        self._enter(shared.at(shared.words))

    def _own(self, buffer: Buffer, array: Value) -> None:
        self.owned[self.slots[buffer]] = self.objects[buffer] = array
        self.data[buffer] = ArrayObject(array).data(buffer.dtype)

    def _allocate(self, buffer: Buffer) -> None:
        rank, dtype = buffer.shown
        shape = [self.size(buffer.shape[axis]) for axis in buffer.axes[:rank] or range(rank)]
        strides = [self.size(buffer.strides[axis] * buffer.dtype.itemsize) for axis in buffer.axes[:rank]]
        array = objects.new_array(self.b, dtype, shape, strides)
        self.require(array != 0, otherwise=_RAISED)
        self._own(buffer, array)

    def _argument(self, argument: Argument) -> Value:
        if isinstance(argument, Partials):
            return self.partials[argument.total].address
        return self.known[argument] if isinstance(argument, Symbol) else self.data[self.plan.buffers[argument]].address

    def _begin(self, *kernels: Kernel) -> None:
        if self.started and not self.committed:  # Ctrl-C need not wait for the whole plan
            self.require(self.b.call("PyErr_CheckSignals", returns=INT32) == 0, otherwise=_RAISED)
        self.started = True
        self.committed |= any(self.plan.writes_argument(Launch(kernel)) for kernel in kernels)

    def _launch_band(self, band: Band) -> None:
        for step in band.steps:
            if isinstance(step, Allocate | Reuse):
                self.run(step)
        self._begin(*band.kernels)
        run_band(self.b, band, [self.kernels[kernel] for kernel in band.kernels], self.size, self._argument)
        for step in band.steps:
            if isinstance(step, Release):
                self.run(step)

    def _launch(self, kernel: Kernel) -> None:
        b, code = self.b, self.kernels[kernel]
        self._begin(kernel)
        for word, argument in enumerate(code.arguments):
            self.frame[word] = self._argument(argument)
        self._require_memory(b.call(code.name, self.frame, returns=BOOL))
        if checks := [self.data[self.plan.buffers[total]][0] for total in kernel.totals if total.op == "check"]:
            self.require(*checks)

    def _call(self, call: Call) -> None:
        """The function gives False, or a tuple of arrays. If the call defines a length, it is that of the first."""
        function = objects.tuple_item(self.functions, self.calls[call])
        inputs = [self.objects[self.plan.buffers[given]] for given in call.node.inputs]
        parts = objects.call_object(function, *inputs)
        self.started = True
        self.require(parts != 0, otherwise=_RAISED)
        with self.b.when(~(succeeded := objects.has_type(parts, tuple)), rare=True):
            objects.release(parts)
        self.require(succeeded)
        for position, node in enumerate(call.results):
            if node:
                self._own(self.plan.buffers[node], objects.new_reference(objects.tuple_item(parts, position)))
        if symbol := call.node.defines:
            self.known[symbol] = ArrayObject(objects.tuple_item(parts, 0)).dim(0)
        objects.release(parts)

    def outputs(self) -> Value:
        outputs = [self.objects[self.plan.buffers[node]] for node, _ in self.plan.graph.outputs]
        self.outcome.value = _DONE
        result = self.b.call("PyTuple_New", len(outputs))
        self.require(result != 0, otherwise=_RAISED)
        for position, output in enumerate(outputs):
            self.b.call("PyTuple_SetItem", result, position, objects.new_reference(output), returns=INT32)
        return result
