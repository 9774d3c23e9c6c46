import types
import weakref

import numpy as np

from plait.frontend.replay import MISS, generate
from plait.tracing.program import Known, Program


def path(log, outcome):
    """Launches, then forks on the sign of the argument."""
    program = Program()
    x = program.let(outcome, "{}[{}]", Known((), Program.ARGS), 0)
    program.let(None, "{}({})", log, x, role="launch")
    program.let(None, "{}.unused", x, role="pure")
    program.expect(program.apply(np.sign, x), "==")
    program.finish(Known(f"sign {outcome}"))
    return program.steps


def test_paths_share_their_start_and_count_only_when_they_finish():
    seen, counts = [], types.SimpleNamespace(launches=0)
    log = seen.append
    replay = generate([path(log, 1), path(log, -1)], [counts])
    assert [replay((x,), {}) for x in (5, -5, 0, "error")] == ["sign 1", "sign -1", MISS, MISS]
    assert seen == [5, -5, 0, "error"] and counts.launches == 2


def test_a_long_path_frees_its_temporaries_as_it_goes():
    alive, most = weakref.WeakValueDictionary(), []

    def launch(previous):
        alive[len(most)] = result = np.zeros(1)
        most.append(len(alive))
        return result

    program = Program()
    state = Known((), Program.ARGS)
    for _ in range(20):
        state = program.let(None, "{}({})", launch, state, role="launch")
    program.finish(state)
    assert generate([program.steps], [])((), {}) is not MISS and max(most) == 2
