import pytest


@pytest.mark.parametrize("body", ["np.bincount(ids)", "np.zeros(ids[-1] + 1)", "marked(ids)"])
def test_huge_zeros_take_no_more_memory_than_in_numpy(run_python, body):
    printed = run_python(f"""
        import resource, numpy as np, plait
        def marked(ids):
            seen = np.zeros(ids[-1] + 1)
            seen[ids] = 1
            return seen
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        function = plait.jit(lambda ids: {body})
        lengths = [len(function(np.array([3, last]))) for last in (9, 2**28, 2**28)]
        print(lengths, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**19)
    """)
    assert printed == f"{[10, 2**28 + 1, 2**28 + 1]} True"
