"""Runs a plan on a GPU.

The host only queues work, until it needs a size or must know that the checks held. All scalars of a run lie side by
side on the device, so one copy then brings back every size and every error flag.

The GPU is idle until the first launch, so whatever can be worked out beforehand, or after that launch, is.
"""

from __future__ import annotations

import collections
import itertools
import math
import operator
import struct
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from plait.codegen.cuda import hashing, sorting
from plait.codegen.cuda.arguments import Signature
from plait.codegen.cuda.folds import PARTIAL_WORDS, Counter, Partials
from plait.codegen.cuda.formulas import Formula, Known, formula
from plait.codegen.cuda.kernels import Grid, KernelCode
from plait.codegen.cuda.statements import is_by_value
from plait.codegen.cuda.threads import BLOCK
from plait.codegen.cuda.waits import with_late_measures
from plait.ir import pairs, sizes
from plait.ir.graph import Node
from plait.ir.plan import Allocate, Buffer, Call, Launch, Limit, Measure, Plan, Release, Require, Reuse, Step, Stride
from plait.ir.primitives import INT64, LONGEST_ARRAY
from plait.runtime.devices import warn_of_fallback
from plait.runtime.gpu import DeviceArray, current_gpu, gpu_at
from plait.runtime.mirrors import Array, Visit, current_visit

_WORD = INT64.itemsize
_ALGORITHMS: dict[str, Callable[..., Any]] = {
    algorithm.__name__: algorithm for algorithm in (sorting.sort, sorting.search, hashing.member, hashing.relabel)
}

type _Action = tuple[Callable[..., bool], tuple[Any, ...]]  # a method of `_Run`, and its arguments


class Program:
    """`launch` takes and gives NumPy arrays, which during a `Visit` may be mirrors of arrays on the GPU."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.signature = plan, Signature(plan)
        carried = {total for kernel in plan.kernels for total in kernel.carries}
        self.kernels = {kernel: KernelCode(kernel, plan, carried) for kernel in plan.kernels}
        keys = list(dict.fromkeys(key for code in self.kernels.values() for key in code.main.keys))

        # One block of device memory holds the scalars, which start as `initial`, and then all partial results.
        scalars = dict.fromkeys(x for node, x in plan.buffers.items() if not (x.is_array or is_by_value(node)))
        counters, partials = ([key for key in keys if isinstance(key, kind)] for kind in (Counter, Partials))
        self.words: dict[Hashable, int] = {key: word for word, key in enumerate([*scalars, *counters])}
        self.initial = np.zeros(len(self.words), INT64)
        self.words |= {key: len(self.initial) + number * PARTIAL_WORDS for number, key in enumerate(partials)}
        self.all_words = len(self.initial) + len(partials) * PARTIAL_WORDS
        self.checks = [self.words[buffer] for node, buffer in plan.buffers.items() if node.op == "check"]
        self.initial[self.checks] = True

        self.takes = list(map(self._take, plan.graph.parameters))
        self._committing = {kernel for kernel in plan.kernels if plan.writes_argument(Launch(kernel))}
        steps = with_late_measures(plan, self.kernels, self._committing)
        self.actions = [action for step in steps if (action := self._action(step))]
        self.outputs = [(buffer := plan.buffers[node], formula(*buffer.strides)) for node, _ in plan.graph.outputs]

    def _take(self, parameter: Node) -> _Action:
        buffer = self.plan.buffers[parameter]
        if is_by_value(parameter):
            return _Run.take_number, (parameter,)
        strides = [(axis, sizes.as_atom(stride)) for axis, stride in enumerate(buffer.strides)]
        unknown = [(axis, stride.name) for axis, stride in strides if isinstance(stride, Stride)]
        return _Run.take_array, (parameter, buffer, unknown)

    def _action(self, step: Step) -> _Action | None:
        match step:
            case Launch(kernel):
                checks = any(node.op == "check" for node in kernel.totals)
                return _Run.launch, (self.kernels[kernel], checks, kernel in self._committing)
            case Allocate(buffer) if buffer.is_array:
                return _Run.allocate, (buffer, formula(*buffer.shape))
            case Reuse(buffer, donor):
                return _Run.reuse, (buffer, formula(*buffer.shape), donor)
            case Release(buffer) if buffer.is_array:
                return _Run.release, (buffer,)
            case Require(size) if step not in self.signature.conditions:
                return _Run.require, (formula(size),)
            case Limit(shape):
                return _Run.limit, (formula(*shape),)
            case Measure(node) if node.defines:
                return _Run.measure, (node.inputs[0], node.defines.name)
            case Call():
                return _Run.call, (step,)
        return None

    def kernel_code(self, number: int) -> str:
        """The PTX of one kernel."""
        return self.kernels[self.plan.kernels[number]].main.function.ptx

    def launch(self, *arguments: Any) -> tuple[Array, ...] | bool | None:
        if (known := self.signature.accept(arguments)) is None:
            return None
        visit = current_visit() or Visit(gpu_at(current_gpu()), stay=False)
        return _Run(self, visit, known).run(arguments)


class _Run:
    """Each step says whether the run may go on."""

    def __init__(self, program: Program, visit: Visit, known: Known) -> None:
        self.program, self.plan, self.visit, self.gpu, self.known = program, program.plan, visit, visit.gpu, known
        self.arrays: dict[Buffer, DeviceArray] = {}
        self.numbers: dict[Node, Any] = {}
        self.uploaded: dict[Node, Array] = {}
        self.scalars_are_current = self.all_checked = True
        # From the first write to an argument on, launches are held back, and with them the memory that they use.
        self.held_back: list[tuple[Any, ...]] = []
        self.in_use: list[DeviceArray] = []
        if program.words:
            self.words, self.scalars = self.gpu.empty((program.all_words,), INT64), program.initial.copy()
            for key, word in program.words.items():
                known[key] = self.words.address + word * _WORD
            self.gpu.write_words(self.words.address, self.scalars)

    def run(self, arguments: tuple[Any, ...]) -> tuple[Array, ...] | bool:
        for (take, details), argument in zip(self.program.takes, arguments, strict=True):
            take(self, argument, *details)
        for step, details in self.program.actions:
            if not step(self, *details):
                return False
        self._catch_up()
        # The GPU is still at work, so the results are wrapped before it is asked about the checks.
        outputs = tuple(itertools.starmap(self._output, self.program.outputs))
        if not self._checks_hold():
            return False
        for parameter, host in self.uploaded.items():
            if parameter in self.plan.graph.writes:
                host[...] = self.gpu.download(self.arrays[self.plan.buffers[parameter]])
        return outputs

    def _catch_up(self) -> None:
        """No Python runs between these launches, so neither Ctrl-C nor a lack of memory leaves a write half done."""
        if launches := self.held_back:
            self.held_back = []
            collections.deque(itertools.starmap(operator.call, launches), maxlen=0)

    # Arguments and results

    def take_number(self, value: Any, parameter: Node) -> bool:
        self.numbers[parameter] = value
        self.known[parameter] = struct.unpack("q", struct.pack("d", value))[0] if type(value) is float else int(value)
        return True

    def take_array(self, value: Array, parameter: Node, buffer: Buffer, strides: list[tuple[int, str]]) -> bool:
        """Finds it on the device, or else puts a copy there."""
        value = pairs.as_pairs(value) if buffer.paired else value
        if (array := self.visit.on_gpu(value)) is None:  # its gaps are left out, unless the kernels count on them
            may_be_dense = parameter["layout"] in ("contiguous", "strided", 1)
            array = self.gpu.upload(value) if may_be_dense else self.visit.copy_in([value])[0]
            self.uploaded[parameter] = value
        for axis, name in strides:
            dense = math.prod(array.shape[axis + 1 :])
            self.known[name] = array.strides[axis] // value.itemsize if array.strides else dense
        return self._hold(buffer, array)

    def _hold(self, buffer: Buffer, array: DeviceArray) -> bool:
        self.arrays[buffer], self.known[buffer] = array, array.address
        return True

    def _array(self, node: Node) -> DeviceArray:
        if (buffer := self.plan.buffers[node]).is_array:
            return self.arrays[buffer]
        if node in self.numbers:
            return self.gpu.upload(np.array(self.numbers[node], buffer.dtype))
        return DeviceArray(self.known[buffer], (), buffer.dtype, self.words.owner)

    def _output(self, buffer: Buffer, steps: Formula) -> Array:
        array = self.arrays[buffer]
        rank, dtype = buffer.shown
        shape, strides = array.shape[:rank], None
        if axes := buffer.axes[:rank]:
            in_bytes = [step * buffer.dtype.itemsize for step in steps(self.known)]
            shape, strides = tuple(shape[a] for a in axes), tuple(in_bytes[a] for a in axes)
        return self.visit.result(DeviceArray(array.address, shape, dtype, array.owner, strides))

    # Memory and sizes

    def allocate(self, buffer: Buffer, shape: Formula) -> bool:
        return self._hold(buffer, self.gpu.empty(shape(self.known), buffer.dtype))

    def reuse(self, buffer: Buffer, shape: Formula, donor: Buffer) -> bool:
        address, _, _, owner, _ = self.arrays.pop(donor)
        return self._hold(buffer, DeviceArray(address, shape(self.known), buffer.dtype, owner))

    def release(self, buffer: Buffer) -> bool:
        array = self.arrays.pop(buffer)
        if self.held_back:
            self.in_use.append(array)
        return True

    def require(self, size: Formula) -> bool:
        return size(self.known)[0] >= 0

    def limit(self, shape: Formula) -> bool:
        return math.prod(shape(self.known)) < LONGEST_ARRAY

    def measure(self, node: Node, name: str) -> bool:
        self._catch_up()
        if node in self.numbers:
            length = int(self.numbers[node])
        elif (buffer := self.plan.buffers[node]).is_array:
            length = int(self.gpu.download(self.arrays[buffer]))
        else:
            length = int(self._read_scalars()[self.program.words[buffer]])
        self.known[name] = length
        return self._checks_hold() and 0 <= length < LONGEST_ARRAY

    def _read_scalars(self) -> Array:
        if not self.scalars_are_current:
            self._catch_up()
            self.gpu.read(self.words.address, self.scalars)
            self.scalars_are_current = True
        return self.scalars

    def _checks_hold(self) -> bool:
        if not self.all_checked:
            self.all_checked = all(map(self._read_scalars().item, self.program.checks))
        return self.all_checked

    # Work

    def launch(self, code: KernelCode, checks: bool, commits: bool) -> bool:
        if commits and not self._checks_hold():
            return False
        gpu, known = self.gpu, self.known
        grid = code.grid(known, gpu.multiprocessors)
        known.update(grid.numbers)
        scratch = self._scratch(grid) if grid.cleared or grid.scratch else None
        for entry, blocks in grid.launches:
            self.held_back.append(entry.function.bind(gpu, blocks, BLOCK, map(known.__getitem__, entry.keys)))
        if not (commits or len(self.held_back) > len(grid.launches)):
            self._catch_up()
        elif scratch:
            self.in_use.append(scratch)
        self.scalars_are_current = False
        self.all_checked &= not checks
        return True

    def _scratch(self, grid: Grid) -> DeviceArray:
        lengths = grid.cleared | grid.scratch
        *starts, words = itertools.accumulate(lengths.values(), initial=0)
        memory = self.gpu.empty((words,), INT64)
        self.gpu.fill(memory.address, sum(grid.cleared.values()) * _WORD, 0)
        self.known.update(zip(lengths, (memory.address + start * _WORD for start in starts), strict=True))
        return memory

    def call(self, call: Call) -> bool:
        self._catch_up()
        node, inputs = call.node, [self._array(given) for given in call.node.inputs]
        if node.op == "call":
            with np.errstate(all="ignore"):
                results = self._library_call(node, inputs) if self._checks_hold() else None
        else:
            dense = [self.gpu.dense(array) for array in inputs]
            wanted = tuple(result is not None for result in call.results)
            results = _ALGORITHMS[node.op](self.gpu, *dense, **node.attributes, wanted=wanted)
        if results is None:
            return False
        for result, array in zip(call.results, results, strict=True):
            if result:
                self._hold(self.plan.buffers[result], array)
        if length := node.defines:
            self.known[length.name] = results[0].shape[0]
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
