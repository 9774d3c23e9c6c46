"""The plans that a function compiles to."""

from unittest import mock

from differential import agrees

from plait import compiler
from plait.ir.plan import Allocate, Call


def plan_of(function, *args, exact=True):
    """The call must agree with NumPy and take one launch."""
    with mock.patch.object(compiler, "compile_graph", wraps=compiler.compile_graph) as spy:
        agrees(function, *args, exact=exact)
    [call] = spy.call_args_list
    return compiler.compile_graph(*call.args, **call.kwargs).plan


def temporaries(plan):
    """The arrays that a plan allocates, other than its results."""
    results = [plan.buffers[output.node] for output in plan.graph.outputs]
    allocated = (step.buffer for step in plan.steps if isinstance(step, Allocate))
    return [buffer for buffer in allocated if buffer.shape and buffer not in results]


def calls(plan):
    return [step.node for step in plan.steps if isinstance(step, Call)]


def live_ops(plan):
    return [node.op for node in plan.graph.live()]
