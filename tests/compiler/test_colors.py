"""Plans with several colors: their order, their memory, and that their branches really run at once."""

import itertools
import os
import threading

import numpy as np
import pytest
from compiler.test_random_graphs import assert_same_run
from random_graphs import LENGTHS, RandomGraph

from plait.codegen.cpu import launcher
from plait.compiler import Executable, Target
from plait.compiler.executable import plan_graph
from plait.compiler.lifetimes import planned_peak
from plait.ir import ops
from plait.ir.graph import Graph, Output
from plait.ir.plan import Allocate, Launch, Release, Reuse, can_fail, reads, writes
from plait.ir.sizes import Symbol, positions

N = Symbol("n", 2).size
X = np.arange(100_000.0)
SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "300:330").split(":")))


def branches(*steps, writing=False):
    """One argument and one result for each of `steps`, which take the graph and a node."""
    graph = Graph()
    for number, step in enumerate(steps):
        x = graph.parameter(f"x{number}", (N,), "f8")
        graph.outputs.append(Output(result := step(graph, x)))
        if writing:
            graph.writes[x] = ops.insert_common(graph, "add", result, 1)
    return graph


def calling(function):
    return lambda graph, x: graph.add(
        "result", graph.add("call", x, function=function, results=tuple(x.types)), position=0
    )


def running_sums(graph, x):
    for _ in range(3):
        x = graph.add("scan", ops.view(graph, x, (N,), (N - 1 - positions((N,))[0],)), combiner="add", axis=0)
    return x


def pasts(plan):
    """For each stretch, those that have ended when it begins."""
    found, latest = [], {}
    for number, (color, _, after) in enumerate(plan.stretches):
        earlier = {*after, *latest.get(color, ())}
        found.append(earlier.union(*(found[each] for each in earlier)))
        latest[color] = [number]
    return found


def touched(plan, step):
    """The buffers that a step reads, and those whose contents or memory it changes."""
    changed = set(step) if isinstance(step, Allocate | Reuse | Release) else set(map(plan.buffers.get, writes(step)))
    return set(map(plan.buffers.get, reads(step))), changed


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_agree_with_the_interpreter(seed, monkeypatch, threads):
    threads(3)
    monkeypatch.setattr(launcher, "_WORTH_A_THREAD", 0)
    case = RandomGraph(seed)
    launch = Executable(case.graph, Target(colors=2 + seed % 2)).launch
    for lengths in LENGTHS:
        assert_same_run(case, launch, lengths, seed)


@pytest.mark.parametrize("cuda", [False, True])
def test_stretches_that_may_overlap_share_nothing_that_either_changes(cuda):
    overlapping = 0
    for seed in range(SEEDS.start, SEEDS.start + 3 * len(SEEDS)):
        plan = plan_graph(RandomGraph(seed).graph, Target(cuda, colors=3))
        before = pasts(plan)
        assert plan.stretches[0].color == plan.stretches[-1].color == 0
        assert before[-1] == set(range(len(before) - 1)) and all(0 in past for past in before[1:])
        for (first, one), (second, other) in itertools.combinations(enumerate(plan.stretches), 2):
            for pair in itertools.product(one.steps, other.steps) if first not in before[second] else ():
                overlapping += 1
                for step, rival in (pair, pair[::-1]):
                    assert touched(plan, step)[1].isdisjoint(set.union(*touched(plan, rival))), seed
                    assert not (plan.writes_argument(step) and (can_fail(rival) or isinstance(rival, Allocate))), seed
    assert overlapping


def test_two_branches_run_at_once(threads):
    threads(2)
    meeting = threading.Barrier(2, timeout=30)

    def meet(x):
        meeting.wait()
        return (x + 1,)

    launch = Executable(branches(calling(meet), calling(meet)), Target(colors=2)).launch
    np.testing.assert_array_equal(launch(X, -X), (X + 1, 1 - X))


@pytest.mark.parametrize(("count", "x"), [(1, X), (2, X[:100])])
def test_the_caller_runs_all_colors_with_one_thread_or_little_data(count, x, threads):
    threads(count)
    whose = calling(lambda x: (np.full_like(x, threading.get_native_id()),))
    launch = Executable(branches(whose, whose), Target(colors=2)).launch
    assert {result[0] for result in launch(x, x)} == {threading.get_native_id()}


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("error", [None, KeyError])
def test_a_failure_in_either_color_ends_the_call_with_nothing_written(failing, error, threads):
    threads(2)

    def fail(x):
        if error:
            raise error
        return False

    steps = [calling(lambda x: (x * 2,))]
    steps.insert(failing, calling(fail))
    launch, x, y = Executable(branches(*steps, writing=True), Target(colors=2)).launch, X.copy(), X.copy()
    if error:
        with pytest.raises(error):
            launch(x, y)
    else:
        assert launch(x, y) is False
    np.testing.assert_array_equal([x, y], [X, X])


def test_a_second_color_takes_a_serial_branch_and_memory_of_its_own():
    one, two = (plan_graph(branches(running_sums, running_sums), Target(colors=colors)) for colors in (1, 2))
    kernels = [stretch.color for stretch in two.stretches for step in stretch.steps if isinstance(step, Launch)]
    assert len(one.stretches) == 1 and sorted(kernels) == [0, 0, 0, 1, 1, 1]
    for stretch in two.stretches:
        for buffer, donor in (step for step in stretch.steps if isinstance(step, Reuse)):
            users = (each for each in two.stretches if any({buffer, donor} & touched(two, s)[1] for s in each.steps))
            assert {each.color for each in users} == {stretch.color}
    assert planned_peak(two, {Symbol("n", 2): 1000}) == 2 * 8000


def test_the_setting_reaches_jit(run_python):
    program = """
        import numpy as np, plait
        from plait.compiler import Target
        f, x = lambda x, y: (np.cumsum(x), np.cumsum(y)), np.arange(1e6)
        assert np.array_equal(plait.jit(f, strict=True)(x, -x), f(x, -x))
        print(Target().allowed_colors, len(plait.explain(f, x, -x).kernels))
    """
    assert run_python(program, PLAIT_MEMORY_COLORS="4", PLAIT_NUM_THREADS="2") == "2 2"
