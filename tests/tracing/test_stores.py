"""A store into an outside object replays, and is seen just as if it had been made at once."""

import concurrent.futures

import numpy as np
import pytest
from contract_cases import assert_same

import plait

X = np.arange(6.0)

PROGRAM = """
import types, numpy as np
class Slotted:
    __slots__ = ("v",)
    def __init__(self): self.v = np.zeros(6)
class Checked:
    def __init__(self): self._v = np.zeros(6)
    v = property(lambda self: self._v, lambda self, new: setattr(self, "_v", new * 2))
def make():
    v = np.zeros(6)
    def put(new):
        nonlocal v
        v = new
    return lambda: v, put
A, B = (types.SimpleNamespace(v=np.zeros(6), t=0) for _ in range(2))
SLOTTED, CHECKED, TABLE, ITEMS, V = Slotted(), Checked(), {"v": np.zeros(6)}, [0, np.zeros(6)], np.zeros(6)
(GET, PUT), IDS = make(), np.arange(6)
def state(): return A, B, SLOTTED.v, CHECKED.v, TABLE, ITEMS, V, GET()
def f(x):
    global V
"""


def compare(body, *changes):
    """Runs `body` twice, and twice more after each change. Gives the count of traces."""
    scopes = [{"__name__": "program"} for _ in range(2)]
    for scope in scopes:
        exec(f"{PROGRAM}    {body}", scope)
    jitted = scopes[0]["f"] = plait.jit(scopes[0]["f"], strict=True)
    for change in ("", "", *(step for each in changes for step in (each, ""))):
        outcomes = []
        for scope in scopes:
            exec(change, scope)
            try:
                result = scope["f"](X)
            except (IndexError, ZeroDivisionError) as error:
                result = type(error)
            outcomes.append((result, scope["state"](), result is scope["A"].v))
        assert_same(*outcomes)
    return plait.stats(jitted).traces


@pytest.mark.parametrize(
    "body",
    [
        "A.t += 1; A.v = A.v * 0.5 + x / A.t; return A.v",
        "A.v += x; return A.v",
        "A.v, B.v = B.v + x, A.v; return A.v - B.v",
        "A.v = (x[x > 2], len(x[x > 1])); return A.v[0] * A.v[1]",
        "SLOTTED.v = SLOTTED.v + x; return SLOTTED.v * 2",
        "CHECKED.v = CHECKED.v + x; return CHECKED.v * 2",
        "TABLE['v'] = TABLE['v'] + x; return sum(TABLE.values())",
        "ITEMS[-1] = ITEMS[1] + x; return ITEMS[1] + sum(ITEMS)",
        "V = V + x; return V * 2",
        "PUT(GET() + x); return GET() * 2",
    ],
)
def test_a_store_replays(body):
    assert compare(body, "") == 1


@pytest.mark.parametrize("change", ["B = A", "TABLE = vars(A)", "B.__dict__.clear(); B = A", "ITEMS.append(V)"])
def test_places_that_coincide_later(change):
    compare("A.v = A.v + x; ITEMS[1] = x + 1; B.v = B.v * 2; return A.v + TABLE['v'] + ITEMS[-1]", change)


@pytest.mark.parametrize("failing", ["x[IDS]", "1 / (99 - len(IDS))"])
def test_stores_stop_at_the_error(failing):
    compare(f"A.t += 1; A.v = x + A.t; {failing}; B.t += 1; B.v = x * 2", "IDS = np.arange(99)")


def test_foreign_code_sees_the_store():
    compare("A.v = A.v + x; V = A.v * 2; return repr(A), globals()['V']")


def test_a_store_that_adds_a_key_is_counted():
    compare("TABLE['w'] = x + 1; return x * len(TABLE)", "TABLE['u'] = TABLE.pop('w')")


def test_a_replay_loses_no_count_among_threads():
    counts = {"calls": 0}

    @plait.jit
    def f(x):
        counts["calls"] += 1
        return x * 2 + 1

    x = np.ones(100_000)
    f(x)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        pool.submit(f, x).result()
        list(pool.map(lambda _: f(x)[0], range(300)))
    assert counts["calls"] == 302
