"""Calls on a GPU as a user makes them: what goes in and comes out, what is copied, and what goes wrong."""

import collections
import copy
import dataclasses
import operator
import pickle
import sys
import types
import warnings

import numpy as np
import pytest
from contract_cases import assert_same
from fuzz import check, examples, programs
from hypothesis import Phase, given
from on_gpu import divert_calls

import plait
from benchmarks.answers import Answer, make_inputs
from benchmarks.workloads import WORKLOADS
from plait import ids
from plait.runtime import devices

pytestmark = pytest.mark.filterwarnings("error::plait.FallbackWarning")


@pytest.fixture(autouse=True)
def no_line_has_warned(monkeypatch):
    monkeypatch.setattr(devices, "_warned", set())


def there(tree):
    return plait.to_device(tree, "cuda")


def here(tree):
    return plait.to_device(tree, "cpu")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: object
    name: str = "batch"


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_agrees_with_numpy(name, gpu):
    resident, moving = (plait.jit(WORKLOADS[name].function, strict=True, device=d) for d in (None, "cuda"))
    for size in (20_000, 20_000, 3000):
        inputs = make_inputs(name, size)
        answer, arguments = Answer(name, inputs), there(copy.deepcopy(inputs))
        result = resident(*arguments)
        assert all(
            plait.device_of(x) == "cuda:0" for x in (result if type(result) is tuple else [result]) if x is not None
        )
        assert answer.fault_in(*here((result, arguments))) is None
    assert answer.fault_in(moving(*inputs), inputs) is None
    assert plait.stats(resident).traces <= 2


def test_arrays_on_the_gpu_are_not_copied(machine):
    @plait.jit(strict=True)
    def branchy(x, y):
        y += x
        return x[x > 3] * float(y[0]) if x.sum() > 0 else y

    x, y = there((np.arange(5000.0), np.ones(5000)))
    for turn in (1, 2):
        machine.events.clear()
        result = branchy(x, y)
        assert machine.copied("upload") + machine.copied("download") < 200
        assert_same(here((result, y)), (np.arange(4.0, 5000), 1 + turn * np.arange(5000.0)))
    assert plait.stats(branchy).traces == 1


def test_a_map_does_not_wait_and_frees_what_it_took(machine):
    double, x = plait.jit(lambda x: np.cumsum(x * 2)), there(np.arange(99))
    double(x)
    before = len(machine.allocations)
    double(x)
    assert not machine.count("wait") and len(machine.allocations) <= before


def test_results_alias_as_in_numpy(gpu):
    @plait.jit(strict=True)
    def views(x):
        new = (x + 1).T
        return x, x[::-1, 1:], new, new[1], x.sum(), len(x)

    host = np.arange(12.0).reshape(3, 4)
    for x in there((host, host.copy())):
        same, view, new, row, total, length = results = views(x)
        assert same is x and length == 3 and total.shape == ()
        assert view.data.ptr == x.data.ptr + 9 * 8 and view.strides == (-32, 8)
        assert row.data.ptr == new.data.ptr + 8 and new.flags.f_contiguous
        assert all(map(np.array_equal, here(results), views.__wrapped__(host)))


def test_stride_tricks_view_the_gpus_memory(gpu):
    def windows(x):
        return [np.lib.stride_tricks.sliding_window_view(y, 3) for y in (x, x * 2)]

    jitted = plait.jit(windows, strict=True)
    for x in (np.arange(9), np.arange(50, 70)):
        assert all(map(np.array_equal, here(jitted(there(x))), windows(x)))


def test_overlapping_arguments(gpu):
    def shift(a, b):
        a += b
        return b * 2

    host, x = np.arange(9), there(np.arange(9))
    with pytest.warns(plait.FallbackWarning, match="shares memory"):
        result = plait.jit(shift)(x[1:], x[:-1])
    assert_same(here((result, x)), (shift(host[1:], host[:-1]), host))


def test_nested_arguments_and_results(gpu):
    Pair = collections.namedtuple("Pair", "a b")

    @plait.jit(strict=True)
    def combine(batch, weights, *, more):
        return {"sum": batch.x + weights["w"][0] + more.a, "batch": batch, "new": Batch(-batch.x), "b": more.b}

    x = np.arange(4.0)
    batch, weights, more = there((Batch(x), {"w": [x * 2, 7]}, Pair(x * 3, "text")))
    for _ in range(2):
        result = combine(batch, weights, more=more)
        assert result["batch"] is batch and result["b"] == "text" and type(result["new"]) is Batch
        assert_same(here((result["sum"], result["new"].x)), (x * 6, -x))


def test_attributes_and_closures_on_the_gpu(machine):
    class Layer:
        @plait.jit(strict=True)
        def step(self, x):
            self.weights[1:] += 1
            return x * self.weights + bias

    layer, (x, bias) = Layer(), there((np.ones(500), np.full(500, 0.5)))
    for start in (0.0, 10.0):
        layer.weights = there(np.full(500, start))
        machine.events.clear()
        result = layer.step(x)
        assert machine.copied("download") == 0
        assert here(result)[:2].tolist() == [start + 0.5, start + 1.5] and here(layer.weights)[1] == start + 1


def test_effects_see_the_data_and_their_writes_arrive(gpu):
    seen = []

    @plait.jit
    def noisy(state, log):
        doubled = state["x"] * 2
        seen.append(doubled.tolist())
        log.append(state["x"][1:])
        memoryview(state["x"])[0] = 50
        state["y"] = doubled + state["x"]

    state = there({"x": np.arange(3.0)})
    x = state["x"]
    with pytest.warns(plait.FallbackWarning):
        noisy(state, log := [])
    assert log[0].data.ptr == x.data.ptr + 8
    assert seen == [[0, 2, 4]] and state["x"] is x and plait.device_of(state["y"]) == "cuda:0"
    assert_same(here(state), {"x": np.array([50.0, 1, 2]), "y": np.array([50.0, 3, 6])})


def test_an_opaque_result_holds_real_data(gpu):
    class Box:
        def __init__(self, content):
            self.content = content

    boxed, x = plait.jit(lambda x: Box(x + 1), strict=True), there(np.arange(3))
    assert [boxed(x).content.tolist() for _ in range(2)] == [[1, 2, 3]] * 2


def test_random_draws_read_their_arguments(gpu):
    def draw(x):
        return np.random.default_rng(3).permutation(x * 2) + x

    jitted = plait.jit(draw, strict=True)
    for x in (np.arange(20), np.arange(20, 40)):
        assert_same(here(jitted(there(x))), draw(x))


def test_a_fallback_warns_once_at_its_line(gpu):
    def through_host(x):
        return np.frompyfunc(abs, 1, 1)(x + 1).astype(int) * 2

    jitted, x = plait.jit(through_host), there(np.arange(-3, 3))
    with pytest.warns(plait.FallbackWarning) as caught:
        jitted(x)
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, through_host.__code__.co_firstlineno + 1)]
    assert here(jitted(x)).tolist() == [4, 2, 0, 2, 4, 6]


def test_library_calls_go_to_cupy(machine):
    def spectrum(a, b):
        return np.abs(np.fft.fft((a + 1) @ b.T)) * 2

    a = np.arange(600.0).reshape(20, 30)
    result = plait.jit(spectrum, strict=True)(*there((a, a[:8])))
    assert machine.count("matmul") == machine.count("fft") == 1 and not machine.count("download")
    np.testing.assert_allclose(here(result), spectrum(a, a[:8]))


def test_a_library_call_that_cupy_lacks_goes_through_the_host(machine):
    with pytest.warns(plait.FallbackWarning, match="cholesky has no GPU version"):
        result = plait.jit(lambda x: np.linalg.cholesky(x * 4), strict=True)(there(np.eye(3)))
    assert_same(here(result), np.eye(3) * 2)


def test_a_bad_index_raises_and_leaves_the_gpu_usable(gpu):
    take, x = plait.jit(lambda x, index: x[index], strict=True), there(np.arange(5.0))
    for _ in range(2):
        with pytest.raises(IndexError, match="index 5 is out of bounds"):
            take(x, there(np.array([1, 5])))
        assert here(take(x, there(np.array([4, -5])))).tolist() == [4, 0]


@pytest.mark.parametrize("limit", [0, -1])
@pytest.mark.parametrize("made", [False, True])
def test_a_masked_gather_does_not_read_an_empty_table(gpu, made, limit):
    def total(table, index, limit):
        table = np.sort(table[table > 9]) if made else table
        return table[index[index > limit]].sum()

    jitted, table, index = plait.jit(total, strict=True), np.arange(5 * made), np.zeros(300, int)
    if limit < 0:
        with pytest.raises(IndexError, match="with size 0"):
            jitted(*there((table, index)), limit)
    else:
        assert here(jitted(*there((table, index)), limit)) == 0


def test_pinned_memory_has_been_read_when_the_call_returns(machine):
    add, x, batch = plait.jit(lambda x, y: x + y, strict=True, device="cuda"), there(np.ones(999)), np.ones(999)
    add(x, batch)
    assert not machine.count("wait")
    machine.pinned.add(batch.ctypes.data)
    assert here(add(x, batch)).tolist() == [2] * 999
    assert machine.count("wait") == 1


def test_work_goes_to_the_arguments_gpu_and_the_current_stream(machine):
    x = plait.to_device(np.arange(9), "cuda:1")
    with sys.modules["cupy"].cuda.Stream(77):
        result = plait.jit(lambda x: x[x > 4])(x)
    assert {event[1:3] for event in machine.events} == {(1, 77)}
    assert plait.device_of(result) == "cuda:1" and machine.device == 0


@pytest.fixture
def emulated_tensor(machine, monkeypatch):
    """Makes a real tensor on the emulator's memory, which says that it is on a GPU."""
    torch = pytest.importorskip("torch")

    class OnGpu(torch.Tensor):
        is_cuda, device = True, types.SimpleNamespace(index=0)
        __cuda_array_interface__ = property(lambda self: self.numpy().__array_interface__)

    def from_dlpack(array):
        host = np.asarray(types.SimpleNamespace(__array_interface__=array.__cuda_array_interface__, array=array))
        return torch.from_numpy(host).as_subclass(OnGpu)

    monkeypatch.setattr(torch, "from_dlpack", from_dlpack)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: types.SimpleNamespace(cuda_stream=5 + index))
    return lambda array: from_dlpack(there(array))


def test_tensors_come_back_as_tensors_on_pytorchs_stream(machine, emulated_tensor):
    x = emulated_tensor(np.arange(4))
    machine.events.clear()
    kept, backward = plait.jit(lambda x: (x[x > 1], x[::-1]))(x)
    assert {event[2] for event in machine.events} == {5}
    assert kept.is_cuda and kept.tolist() == [2, 3] and backward.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("add", [np.add, np.frompyfunc(operator.add, 2, 1)], ids=["kernel", "host"])
def test_a_write_bumps_a_tensors_version(emulated_tensor, add):
    warnings.simplefilter("ignore", plait.FallbackWarning)  # pytest restores the filters after each test
    x, y = emulated_tensor(np.zeros(3)), emulated_tensor(np.ones(3))
    jitted = plait.jit(lambda x, y: add(x[1:], y[1:], out=x[1:], casting="unsafe") is None)
    for step in (1, 2, 3):
        version = x._version
        jitted(x, y)
        assert x.tolist() == [0, step, step] and x._version > version and y._version == 0


def test_tensors_gradients_stay_on_the_gpu(machine, emulated_tensor):
    x, jitted = emulated_tensor(np.arange(999.0)).requires_grad_(), plait.jit(lambda x: x[x > 1] ** 2, strict=True)
    jitted(x).backward(emulated_tensor(np.ones(997)))
    assert x.grad[:4].tolist() == [0, 0, 4, 6] and machine.copied("download") < 100
    with pytest.raises(TypeError, match="must be an argument"):
        plait.jit(lambda y: x * y)(x.detach())


def test_real_tensors():
    torch = pytest.importorskip("torch") if "cuda:0" in plait.devices() else pytest.skip("there is no GPU")

    @plait.jit(strict=True)
    def update(x):
        x *= 2
        return x[x > 4]

    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(1 << 22, device="cuda")
        kept = update(x)
        assert kept.is_cuda and torch.equal(kept, x[3:]) and x[1] == 2


def test_mixed_devices(machine):
    def add(x, others):
        return x + others["y"]

    host = np.arange(3)
    with pytest.raises(ValueError, match=r"argument 0 is on cuda:0, but argument 'others'\['y'\] is on cpu"):
        plait.jit(add)(there(host), others={"y": host})
    with pytest.raises(ValueError, match=r"argument 0 is on cuda:0, but argument 1\['y'\] is on cuda:1"):
        plait.jit(add, device="cuda")(there(host), plait.to_device({"y": host}, "cuda:1"))
    with pytest.raises(ValueError, match="the function is on cpu, but argument 0 is on cuda:0"):
        plait.jit(add, device="cpu")(there(host), {"y": 1})
    assert here(plait.jit(add, device="cuda")(there(host), {"y": host})).tolist() == [0, 2, 4]


def test_exhausted_memory(machine):
    outer = plait.jit(lambda x: x[:, None] * x, device="cuda")
    machine.most_bytes = 1 << 20
    for _ in range(2):
        with pytest.raises(MemoryError, match="Out of memory"):
            outer(np.ones(1000))
        assert outer(np.ones(9)).sum() == 81


def test_no_argument_is_written_until_all_memory_is_there(machine):
    @plait.jit(strict=True)
    def update(x, y):
        x += 1
        return x[:, None] * y

    machine.most_bytes = 1 << 20
    x, y = there((np.zeros(1000), np.zeros(1000)))
    with pytest.raises(MemoryError, match="Out of memory"):
        update(x, y)
    assert not here(x).any()


def test_no_gpu_and_no_cupy(machine, monkeypatch):
    assert plait.devices() == ["cpu", "cuda:0", "cuda:1"]
    with pytest.raises(plait.DeviceError, match="no cuda:2: this machine has 2 CUDA GPUs"):
        plait.jit(abs, device="cuda:2")(np.ones(2))
    with pytest.raises(ValueError, match="not 'gpu'"):
        plait.jit(abs, device="gpu")
    machine.gpus = 0
    for complaint in ("no usable CUDA GPU: cudaErrorNoDevice", "pip install 'cupy-cuda13x"):
        assert plait.devices() == ["cpu"]
        with pytest.raises(plait.DeviceError, match=complaint):
            plait.jit(abs, device="cuda")(np.ones(2))
        monkeypatch.setitem(sys.modules, "cupy", None)


def test_to_device_leaves_what_is_kept_on_the_host(gpu):
    x, kept = np.arange(6).reshape(2, 3).T, plait.KeepOnHost([np.ones(2)])
    moved = there([x, x, kept, 3, Batch(x)])
    assert moved[0] is moved[1] is moved[4].x and moved[2] is kept and there(moved) is moved
    assert plait.device_of(moved[0]) == "cuda:0" and plait.device_of(kept.value[0]) == "cpu"
    assert_same(here(moved[0]), x.copy("K"))
    assert here(plait.jit(lambda x, kept: x + kept.value[0])(moved[0], kept)).tolist() == (x + 1).tolist()


def test_options_survive_pickling():
    twin = pickle.loads(pickle.dumps(plait.jit(np.sum, device="cuda:1", deterministic=True)))
    assert (twin.device, twin.deterministic) == ("cuda:1", True)


def test_explain_follows_the_arguments(gpu):
    [kernel] = plait.explain(lambda x: x + 1, there(np.ones(3))).kernels
    assert ".entry" in kernel.code


def test_ids(gpu):
    made = [ids.arange(2, 5, device="cuda"), ids.full(7, 2, 32, "cuda:0"), ids.asids([1, -1], 32, "cuda")]
    assert plait.device_of(*made, ids.empty(device="cuda"), ids.arange(3, 3, device="cuda")) == "cuda:0"
    assert_same(here(made), [np.array([2, 3, 4]), np.array([7, 7], "i4"), np.array([1, -1], "i4")])
    a = ids.arange(0, 12, device="cuda")
    assert ids.is_ids(a) and ids.asids(a) is a and ids.asids(a, 32).dtype == "i4"
    assert ids.describe(a) == "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, ...] (length 12, int64, cuda:0)"
    assert here(ids.take(a, made[0])).tolist() == [2, 3, 4]
    with pytest.raises(IndexError, match="the index -1 is outside"):
        ids.take(a, made[2])
    shifted = plait.jit(lambda a: a + ids.arange(0, len(a), device=plait.device_of(a)), strict=True)
    assert here(shifted(a)).tolist() == list(range(0, 24, 2))


def test_random_programs_agree_with_numpy(gpu, monkeypatch):
    divert_calls(monkeypatch)

    @examples(8, derandomize=True, phases=[Phase.generate])
    @given(programs())
    def agrees(program):
        check(*program)

    agrees()
