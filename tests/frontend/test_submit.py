import array
import collections
import ctypes
import gc
import mmap
import operator
import random
import threading
import types
import weakref
from concurrent.futures import Future, wait

import numpy as np
import pytest

import plait
from plait.frontend import submit

strict = plait.jit(strict=True)


def add_into(target, source):
    target += source
    return target.sum()


def scaled(x, factor):
    return x * factor


def ready(value):
    (future := Future()).set_result(value)
    return future


def still_waits(future):
    return not wait([future], timeout=0.05).done


@pytest.fixture
def gate():
    """An argument that holds its call back until it gets a result."""
    yield (future := Future())
    future.cancel()


@pytest.mark.parametrize("seed", range(6))
def test_random_calls_on_views_and_futures_give_the_serial_result(seed):
    def mix(target, source):
        target[:] = target * 3 + source.sum()
        return target[::-1]

    functions = [mix, lambda a, b: a + b.sum(), lambda a, b: b[:], lambda a, b: a.copy()]

    def run(call):
        rng, base = random.Random(seed), np.arange(64)
        values = [base, base[:32], base[32:], base[::2], base[20:40][::-1], np.arange(9)]
        for _ in range(300):
            values.append(call(rng.randrange(4), rng.choice(values[:6] + values[-8:]), rng.choice(values[-20:])))
        wait([value for value in values if isinstance(value, Future)])
        return [(value.result() if isinstance(value, Future) else value).tolist() for value in values]

    jitted = [plait.jit(function, strict=False) if seed % 2 else _forced(function) for function in functions]
    assert run(lambda at, *args: jitted[at].submit(*args)) == run(lambda at, *args: functions[at](*args))


@pytest.mark.parametrize("seed", range(4))
def test_random_calls_on_objects_that_change_give_the_serial_result(seed):
    def renew(model, x):
        model.w = model.w * 3 + x.sum()
        return model.w

    def bump(model, x):
        model.w[:] = model.w + x.sum()
        return model.w[::-1]

    def run(call):
        rng, values = random.Random(seed), [np.arange(8)]
        models = [types.SimpleNamespace(w=np.arange(8)) for _ in range(3)]
        for _ in range(200):
            values.append(call(rng.randrange(3), rng.choice(models), rng.choice(values[-20:])))
        wait([value for value in values if isinstance(value, Future)])
        return [(value.result() if isinstance(value, Future) else value).tolist() for value in values]

    functions = [renew, bump, lambda model, x: model.w + x]
    jitted = list(map(strict, functions))
    assert run(lambda at, *args: jitted[at].submit(*args)) == run(lambda at, *args: functions[at](*args))


def _forced(function):
    """Warmed up on arrays large enough to replay."""
    jitted = plait.jit(function)
    jitted(np.arange(200_000), np.arange(200_000))
    return jitted


def test_an_argument_counts_as_written_until_a_replay_only_reads_it(gate):
    function, x = strict(scaled), np.arange(9.0)
    held, behind = function.submit(x, gate), function.submit(x, 2.0)
    assert still_waits(behind)
    gate.set_result(3.0)
    assert held.result()[1] == 3 and behind.result()[1] == 2

    held = function.submit(x, gate := Future())
    assert function.submit(x, 2.0).result(20)[1] == 2
    writer = strict(add_into).submit(x[4:], 1.0)
    assert still_waits(writer)
    gate.set_result(1.0)
    assert held.result()[4] == 4 and writer.result() == 35


def test_read_only_arrays_and_disjoint_views_overlap(gate):
    x, source = np.zeros(10), np.broadcast_to(1.0, 5)
    function = plait.jit(lambda target, source, _: add_into(target, source))
    function.submit(x, 1.0, None)
    held = function.submit(x[:5], source, gate)
    assert function.submit(x[5:], source, None).result(20) == 10
    straddling = function.submit(x[4:6], 1.0, None)
    assert still_waits(straddling)
    gate.set_result(None)
    assert held.result() == 10 and straddling.result() == 6


def test_calls_that_write_their_own_outputs_share_what_they_read(gate):
    function, table, outs = strict(lambda out, table, k: add_into(out, table * k)), np.ones(9), np.zeros((2, 9))
    function(np.zeros(9), table, 1.0)
    held = function.submit(outs[0], table, gate)
    assert function.submit(outs[1], table, 2.0).result(20) == 18
    gate.set_result(1.0)
    assert held.result() == 9


def test_a_consumer_lets_go_of_its_producers_arguments(gate):
    produce, x, release = plait.jit(scaled), np.ones(9), threading.Event()
    consumer = plait.jit(lambda y, wait: wait(20)).submit(produce.submit(x, gate), release.wait)
    following = produce.submit(x, 2.0)
    gate.set_result(1.0)
    assert following.result(10)[0] == 2 and not consumer.done()
    release.set()


def test_a_result_given_as_an_array_follows_the_calls_given_its_future(gate):
    produced = strict(scaled).submit(np.ones(9), gate)
    strict(add_into).submit(produced, second := Future())
    gate.set_result(2.0)
    reader = strict(scaled).submit(produced.result(), 1.0)
    assert still_waits(reader)
    second.set_result(1.0)
    assert reader.result()[0] == 3


def test_that_holds_for_a_result_in_memory_that_other_calls_use(gate):
    shared, read = np.ones(9), strict(scaled)
    read(shared, 1.0)
    other = read.submit(shared, gate)
    produced = plait.jit(lambda _: shared).submit(start := Future())
    strict(add_into).submit(produced, second := Future())
    start.set_result(None)
    reader = read.submit(produced.result(), 1.0)
    gate.set_result(1.0), other.result()
    wait([reader], timeout=0.05)
    second.set_result(1.0)
    assert reader.result()[0] == 2


def test_a_long_chain_and_nested_futures():
    function, total = plait.jit(lambda pair: pair["a"] + pair["b"][0]), ready(np.zeros(3))
    for _ in range(2 * submit.MOST_INHERITED):
        total = function.submit(pair={"a": total, "b": [np.ones(3)]})
    assert total.result()[0] == 2 * submit.MOST_INHERITED


def clip_if_large(x, limit):
    if x.max() > limit:
        x[:] = limit
    return x.sum()


def test_a_call_that_misses_its_replay_and_writes_follows_earlier_readers(gate):
    clip, read, x = strict(clip_if_large), strict(scaled), np.full(9, 5.0)
    clip(x, 9.0), read(x, 1.0)
    earlier, writer = read.submit(x, gate), clip.submit(x, 1.0)
    assert still_waits(writer)
    later = read.submit(x, 1.0)
    gate.set_result(1.0)
    assert (earlier.result()[0], writer.result(), later.result()[0]) == (5, 9, 1)


def test_an_unexpected_write_that_was_overtaken_is_reported(gate):
    clip, read, x = strict(clip_if_large), strict(scaled), np.full(9, 5.0)
    clip(x, 9.0), read(x, 1.0)
    writer = clip.submit(x, gate)
    read.submit(x, 1.0).result(20)
    gate.set_result(1.0)
    with pytest.raises(RuntimeError, match="only read so far"):
        writer.result()


def test_generators_and_attributes_keep_their_order():
    class Walker:
        def __init__(self):
            self.position, self.rng = np.zeros(50), np.random.default_rng(0)

        @strict
        def step(self):
            self.position = self.position / 2 + self.rng.random(50)
            return self.position.max()

    walker, twin = Walker(), Walker()
    expected = [twin.step() for _ in range(50)]
    assert [future.result() for future in [Walker.step.submit(walker) for _ in range(50)]] == expected


class Account:
    def __init__(self, balance):
        self.balance = np.full(3, balance)

    @strict
    def absorb(self, other=None):
        self.balance += 1 if other is None else other.balance
        return self.balance[0]

    @classmethod
    @strict
    def open(cls, balance=0):
        return cls(balance)


def test_a_method_submits_with_its_instance(gate):
    a, b = Account(1), Account(10)
    first, second = a.absorb.submit(gate), a.absorb.submit(b)
    assert still_waits(second)
    gate.set_result(None)
    assert (first.result(), second.result(), b.balance[0]) == (2, 12, 10)
    assert plait.jit(lambda: a.absorb.submit(b).result())() == 22
    assert plait.jit(lambda: a.absorb)().submit(b).result() == 32
    assert plait.jit(a.absorb).submit(b).result() == 42


def test_a_class_method_says_that_it_needs_its_class():
    with pytest.raises(TypeError, match=r"Account.open.submit\(Account"):
        Account.open.submit(3)


class Slotted:
    __slots__ = ("array",)

    def __init__(self, array):
        self.array = array


class Rows(list):
    pass


HOLDERS = [
    *(Slotted, plait.KeepOnHost, memoryview, lambda x: x.sum, lambda x: x.flat, lambda x: x.view("f8,f8")[0]),
    *(lambda x: collections.deque([x]), lambda x: Rows([x]), lambda x: np.array([x, None], object)),
    *(lambda x: types.MappingProxyType({1: x}), lambda x: iter([x])),
]


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_array_is_found_in_whatever_holds_it(holder, gate):
    x = np.zeros(2)
    plait.jit(add_into).submit(x, gate)
    reader = plait.jit(lambda _: x.sum()).submit(holder(x))
    wait([reader], timeout=0.02)
    gate.set_result(1.0)
    assert reader.result() == 2


BUFFERS = [
    bytearray,
    lambda n: array.array("B", bytes(n)),
    lambda n: mmap.mmap(-1, n),
    lambda n: (ctypes.c_uint8 * n)(),
]


@pytest.mark.parametrize("make", BUFFERS)
@pytest.mark.parametrize("through_the_view", [False, True])
def test_a_buffer_is_ordered_with_the_arrays_that_view_it(make, through_the_view, gate):
    buffer = make(8)
    places = [(buffer, 5), (np.frombuffer(buffer, np.uint8)[4:], 1)]
    (written, at), (read, same_place) = reversed(places) if through_the_view else places
    plait.jit(operator.setitem).submit(written, at, gate)
    reader = plait.jit(operator.getitem).submit(read, same_place)
    wait([reader], timeout=0.02)
    gate.set_result(7)
    assert reader.result() == 7


def test_buffers_may_be_empty_closed_or_growing(gate):
    (closed := mmap.mmap(-1, 8)).close()
    extend, grown = plait.jit(lambda buffer, _, more: buffer.extend(more) or len(buffer)), bytearray()
    futures = [extend.submit(grown, closed, gate) for _ in range(50)]
    gate.set_result(bytes(1000))
    assert [future.result() for future in futures] == list(range(1000, 51_000, 1000))


def test_thousands_of_arrays_in_a_dict_keep_their_order(gate):
    parts, bump = {k: np.zeros(2) for k in range(3000)}, plait.jit(lambda parts, k: add_into(parts[k], 1))
    first = bump.submit(parts, gate)
    later = [strict(add_into).submit(parts[k], 10) for k in (0, 1500, 2999)]
    last = bump.submit(parts, 1500)
    gate.set_result(1500)
    assert [future.result() for future in (first, *later, last)] == [2, 20, 22, 20, 24]


def test_a_decorated_function_as_an_argument_orders_nothing(gate):
    apply, inner = plait.jit(lambda function, k: function(k, 2)), plait.jit(scaled)
    held = apply.submit(inner, gate)
    assert apply.submit(inner, 3).result(20) == 6
    gate.set_result(1)
    assert held.result() == 2


def test_a_bound_method_and_an_instance_given_by_name(gate):
    class Counter:
        total = 0

        def add(self, k):
            self.total += k
            return self.total

    add = plait.jit((counter := Counter()).add)
    first, second = add.submit(gate), add.submit(2)
    assert still_waits(second)
    gate.set_result(1)
    assert (first.result(), second.result(), plait.jit(Counter.add).submit(self=counter, k=3).result()) == (1, 3, 6)


@pytest.mark.parametrize("through_a_view", [False, True])
def test_a_result_that_its_call_stored_is_ordered_with_its_holder(through_a_view, gate):
    @plait.jit
    def renew(model, k):
        model.w = np.full(3, k)
        return model.w

    model, release = types.SimpleNamespace(), threading.Event()
    w = renew.submit(model, gate)
    w = plait.jit(lambda w: w[:]).submit(w) if through_a_view else w
    reader = plait.jit(lambda w: release.wait(20) and w.sum()).submit(w)
    writer = plait.jit(lambda model: model.w.fill(0)).submit(model)
    gate.set_result(1.0)
    wait([writer], timeout=0.2)
    release.set()
    assert reader.result() == 3


def test_a_failure_skips_dependent_calls_until_it_is_seen():
    x, function = np.zeros(9), plait.jit(add_into)
    wait([failed := function.submit(x, np.ones(2))])
    for dependent in [function.submit(x[:3], 1.0), function.submit(np.zeros(3), failed), failed]:
        with pytest.raises(ValueError, match="broadcast"):
            dependent.result()
    assert function.submit(x, 1.0).result() == 9


def test_the_error_mode_is_the_callers():
    with np.errstate(divide="raise"):
        future = plait.jit(lambda x: 1 / x).submit(np.zeros(3))
    assert isinstance(future.exception(), FloatingPointError)


def test_a_future_does_not_keep_the_arguments():
    x = np.ones(9)
    reference, future = weakref.ref(x), strict(scaled).submit(x, 2.0)
    future.scheduler.wait_for(future)
    del x
    assert reference() is None


def test_an_error_that_was_seen_does_not_keep_the_arguments():
    x, function = np.ones(9), plait.jit(add_into)
    reference, future = weakref.ref(x), function.submit(x, ready(np.ones(2)))
    assert future.exception()
    future.scheduler.wait_for(future)
    function.submit(np.ones(2), 1.0).result()
    del x, future
    gc.collect()
    assert reference() is None


def test_submit_inside_a_decorated_function():
    inner = strict(scaled)
    outer = plait.jit(lambda x: inner.submit(x + 1, 2.0).result() + 1)
    assert [outer(np.ones(100_000))[0] for _ in range(3)] == [5, 5, 5]


def test_large_kernels_share_the_workers():
    function, arrays = strict(lambda x: np.sqrt(x).sum()), [np.full(500_000, k * k, float) for k in range(8)] * 4
    assert [f.result() for f in map(function.submit, arrays)] == [500_000 * k for k in range(8)] * 4


def test_a_forked_child_can_submit(run_python):
    assert "[2. 2.]" == run_python("""
        import os, numpy as np, plait
        double = plait.jit(lambda x: x * 2)
        double.submit(np.ones(2)).result()
        if not os.fork():
            print(double.submit(np.ones(2)).result(20), flush=True)
            os._exit(0)
        os.wait()
    """)  # noqa: SIM300


def test_a_fork_while_the_first_call_imports_the_compiler(run_python):
    printed = run_python("""
        import os, signal, sys, time, warnings, numpy as np, plait
        warnings.simplefilter("ignore", DeprecationWarning)
        double = plait.jit(lambda x: x * 2)
        first = double.submit(np.ones(2))
        while "plait.compiler" not in sys.modules:
            time.sleep(0.001)
        if not os.fork():
            signal.alarm(20)
            print(double.submit(np.ones(2)).result(), flush=True)
            os._exit(0)
        os.wait()
        print(first.result())
    """)
    assert printed.splitlines() == ["[2. 2.]"] * 2


def test_pytorchs_modes_are_the_callers(device):
    import torch

    function, x = strict(scaled), torch.ones(9, device=device, requires_grad=True)
    function.submit(x, 2.0).result().sum().backward()
    assert x.grad.tolist() == [2] * 9
    with torch.no_grad():
        assert not function.submit(x, 2.0).result().requires_grad
    with torch.inference_mode():
        assert function.submit(x, 2.0).result().is_inference()


def test_an_argument_may_hold_tensors_that_have_no_addresses():
    import torch

    model = types.SimpleNamespace(edges=torch.eye(2).to_sparse(), layer=torch.nn.LazyLinear(2), k=3)
    assert plait.jit(lambda model: model.k).submit(model).result() == 3


def test_a_tensor_with_no_memory_fails_only_its_own_call():
    import torch

    function = strict(scaled)
    with pytest.raises(TypeError, match=r"torch\.func"):
        torch.func.vmap(lambda x: function.submit(x, 2.0).result(20))(torch.ones(2, 2))
    assert function.submit(np.ones(2), 2.0).result(20)[0] == 2


def test_calls_on_a_gpu_keep_their_order(gpu):
    add, scale, x = strict(add_into), strict(scaled), plait.to_device(np.zeros(5000), "cuda")
    for _ in range(10):
        add.submit(x[:2500], 1.0), add.submit(x[2500:], 2.0)
        last = scale.submit(scale.submit(x, 2.0), 0.5)
    assert plait.to_device(last.result(), "cpu").tolist() == [10] * 2500 + [20] * 2500


def test_independent_calls_spread_over_the_streams(machine):
    from plait.runtime.gpu import gpu_at

    function, x = strict(scaled), plait.to_device(np.ones(99), "cuda")
    for future in [function.submit(x, 2.0) for _ in range(4)]:
        future.result()
    used = {stream for what, _, stream, _ in machine.events if what == "launch"}
    assert used == {stream.ptr for stream in gpu_at(0).streams} and len(used) == 2
