"""Runs a plan on a GPU.

The host only queues work, until it needs a size or must know that the checks held. All scalars of a run lie side by
side on the device, so one copy then brings back every size and every error flag.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from plait.codegen.cuda import algorithms
from plait.codegen.cuda.arguments import Signature
from plait.codegen.cuda.folds import PARTIAL_WORDS, Counter, Partials
from plait.codegen.cuda.formulas import Known, formula
from plait.codegen.cuda.kernels import KernelCode
from plait.codegen.cuda.threads import BLOCK
from plait.codegen.cuda.waits import with_late_measures
from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.kernel import Kernel
from plait.ir.plan import Allocate, Buffer, Call, Launch, Limit, Measure, Plan, Release, Require, Reuse, Step, Stride
from plait.ir.primitives import INT64, LONGEST_ARRAY
from plait.ir.sizes import Symbol
from plait.runtime.devices import warn_of_fallback
from plait.runtime.gpu import DeviceArray, current_gpu, gpu_at
from plait.runtime.mirrors import Array, Visit, current_visit

_WORD = INT64.itemsize


class Program:
    """`launch` takes and gives NumPy arrays, which during a `Visit` may be mirrors of arrays on the GPU."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.signature = plan, Signature(plan)
        carried = {total for kernel in plan.kernels for total in kernel.carries}
        self.kernels = {kernel: KernelCode(kernel, plan, carried) for kernel in plan.kernels}
        keys = list(dict.fromkeys(key for code in self.kernels.values() for key in code.keys))

        # One block of device memory holds the scalars, which start as `initial`, and then all partial results.
        scalars = [buffer for buffer in dict.fromkeys(plan.buffers.values()) if not buffer.is_array]
        counters, partials = ([key for key in keys if isinstance(key, kind)] for kind in (Counter, Partials))
        self.words: dict[Hashable, int] = {key: word for word, key in enumerate([*scalars, *counters])}
        self.initial = np.zeros(len(self.words), INT64)
        self.words |= {key: len(self.initial) + number * PARTIAL_WORDS for number, key in enumerate(partials)}
        self.all_words = len(self.initial) + len(partials) * PARTIAL_WORDS
        self.checks = [self.words[buffer] for node, buffer in plan.buffers.items() if node.op == "check"]
        self.initial[self.checks] = True

        self.checking = {kernel for kernel in plan.kernels if any(node.op == "check" for node in kernel.totals)}
        self.committing = {kernel for kernel in plan.kernels if plan.writes_argument(Launch(kernel))}
        self.steps = list(with_late_measures(plan, self.kernels, self.committing))
        leading = itertools.takewhile(lambda step: isinstance(step, Require | Limit), plan.steps)
        self._must_fit = formula(*(step.size for step in leading if isinstance(step, Require)))

    def kernel_code(self, number: int) -> str:
        """The PTX of one kernel."""
        return self.kernels[self.plan.kernels[number]].function.ptx

    def launch(self, *arguments: Any) -> tuple[Array, ...] | bool | None:
        if (accepted := self.signature.accept(arguments)) is None:
            return None
        values, known = accepted
        if min(self._must_fit(known), default=0) < 0:
            return None
        visit = current_visit() or Visit(gpu_at(current_gpu()), stay=False)
        return _Run(self, visit, known).run(values)


class _Run:
    def __init__(self, program: Program, visit: Visit, known: Known) -> None:
        self.program, self.plan, self.visit, self.gpu, self.known = program, program.plan, visit, visit.gpu, known
        self.arrays: dict[Buffer, DeviceArray] = {}
        self.words = self.gpu.empty((program.all_words,), INT64)
        self.scalars = program.initial.copy()
        self.scalars_are_current, self.all_checked = True, True

    def run(self, values: list[Any]) -> tuple[Array, ...] | bool:
        graph = self.plan.graph
        uploaded = {p: value for p, value in zip(graph.parameters, values, strict=True) if self._take(p, value)}
        self.gpu.write(self.words.address, self.scalars)
        if not (all(map(self._step, self.program.steps)) and self._checks_hold()):
            return False
        outputs = tuple(self._output(self.plan.buffers[node]) for node, _ in graph.outputs)
        for parameter in graph.writes.keys() & uploaded.keys():
            uploaded[parameter][...] = self.gpu.download(self.arrays[self.plan.buffers[parameter]])
        return outputs

    def _take(self, parameter: Node, value: Any) -> bool:
        """Finds an argument on the device, or else puts a copy there and says so."""
        buffer = self.plan.buffers[parameter]
        if not buffer.is_array:
            self.scalars[self.program.words[buffer] :].view(buffer.dtype)[0] = value
            return False
        array = found = self.visit.on_gpu(value)
        if array is None:  # its gaps are left out, unless the kernels count on them
            may_be_dense = parameter["layout"] in ("contiguous", "strided", 1)
            array = self.gpu.upload(value) if may_be_dense else self.visit.copy_in([value])[0]
        self.arrays[buffer] = array
        if parameter["layout"] != "contiguous":
            for axis, stride in enumerate(buffer.strides):
                if isinstance(symbol := sizes.as_atom(stride), Stride):
                    dense = math.prod(array.shape[axis + 1 :])
                    self.known[symbol.name] = array.strides[axis] // value.itemsize if array.strides else dense
        return found is None

    def _array(self, node: Node) -> DeviceArray:
        buffer = self.plan.buffers[node]
        if buffer.is_array:
            return self.arrays[buffer]
        return DeviceArray(self.words.address + self.program.words[buffer] * _WORD, (), buffer.dtype, self.words.owner)

    def _output(self, buffer: Buffer) -> Array:
        array = self.arrays[buffer]
        rank, dtype = buffer.shown
        shape, strides = array.shape[:rank], None
        if axes := buffer.axes[:rank]:
            steps = formula(*buffer.strides)(self.known)
            shape, strides = tuple(shape[a] for a in axes), tuple(steps[a] * buffer.dtype.itemsize for a in axes)
        return self.visit.result(DeviceArray(array.address, shape, dtype, array.owner, strides))

    # Steps

    def _step(self, step: Step) -> bool:
        match step:
            case Launch(kernel):
                return self._launch(kernel)
            case Allocate(buffer) if buffer.is_array:
                self.arrays[buffer] = self.gpu.empty(formula(*buffer.shape)(self.known), buffer.dtype)
            case Reuse(buffer, donor):
                address, _, _, owner, _ = self.arrays.pop(donor)
                self.arrays[buffer] = DeviceArray(address, formula(*buffer.shape)(self.known), buffer.dtype, owner)
            case Release(buffer) if buffer.is_array:
                del self.arrays[buffer]
            case Require(size):
                return formula(size)(self.known)[0] >= 0
            case Limit(shape):
                return math.prod(formula(*shape)(self.known)) < LONGEST_ARRAY
            case Measure(node) if node.defines:
                self.known[node.defines.name] = length = self._number(node.inputs[0])
                return self._checks_hold() and 0 <= length < LONGEST_ARRAY
            case Call():
                return self._call(step)
        return True

    def _read_scalars(self) -> None:
        if not self.scalars_are_current:
            self.gpu.read(self.words.address, self.scalars)
            self.scalars_are_current = True

    def _number(self, node: Node) -> int:
        if (buffer := self.plan.buffers[node]).is_array:
            return int(self.gpu.download(self.arrays[buffer]))
        self._read_scalars()
        return int(self.scalars[self.program.words[buffer]])

    def _checks_hold(self) -> bool:
        if not self.all_checked:
            self._read_scalars()
            self.all_checked = bool(self.scalars[self.program.checks].all())
        return self.all_checked

    def _launch(self, kernel: Kernel) -> bool:
        program, code = self.program, self.program.kernels[kernel]
        if kernel in program.committing and not self._checks_hold():
            return False
        blocks, geometry = code.grid(self.known, self.gpu.multiprocessors)
        words = []
        for key in code.keys:
            if isinstance(key, Node):
                words.append(self._array(key).address)
            elif isinstance(key, Symbol):
                words.append(self.known[key.name])
            else:
                words.append(geometry[key] if key in geometry else self.words.address + program.words[key] * _WORD)
        code.function.launch(self.gpu, blocks, BLOCK, words)
        self.scalars_are_current = False
        self.all_checked &= kernel not in program.checking
        return True

    def _call(self, call: Call) -> bool:
        node, inputs = call.node, [self._array(given) for given in call.node.inputs]
        if node.op == "call":
            with np.errstate(all="ignore"):
                results = self._library_call(node, inputs) if self._checks_hold() else None
        else:
            dense = [self.gpu.dense(array) for array in inputs]
            wanted = tuple(result is not None for result in call.results)
            results = getattr(algorithms, node.op)(self.gpu, *dense, **node.attributes, wanted=wanted)
        if results is None:
            return False
        self.arrays.update({self.plan.buffers[x]: array for x, array in zip(call.results, results, strict=True) if x})
        if node.defines:
            self.known[node.defines.name] = results[0].shape[0]
        return True

    def _library_call(self, node: Node, inputs: list[DeviceArray]) -> Any:
        function: Callable[..., Any] = node["function"]
        expected = [(formula(*shape)(self.known), dtype) for shape, dtype in node.types]
        results = self.gpu.apply(function, inputs)
        if results is not None and [(result.shape, result.dtype) for result in results] == expected:
            return results
        if (on_host := function(*map(self.gpu.download, inputs))) is False:
            return None
        file, line = node.source or ("<unknown>", 0)
        warn_of_fallback(f"{function.__name__} has no GPU version, so its data went through the host", file, line)
        return [self.gpu.upload(result) for result in on_host]
