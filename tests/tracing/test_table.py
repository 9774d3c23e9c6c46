def test_a_plain_program_imports_no_rule_that_comes_after_its_own(run_python):
    program = """
        import sys, numpy as np, plait
        def helper(x):
            return [x.mean()].pop()
        print(plait.jit(lambda x: np.concatenate([x, x]) - helper(x), strict=True)(np.ones(1)))
        print([topic for topic in ("joining", "scatters", "linalg") if f"plait.numpy.{topic}" in sys.modules])
    """
    assert run_python(program) == "[0. 0.]\n['joining']"


def test_a_search_finds_every_rule_that_is_imported_late(run_python):
    program = """
        import importlib, pkgutil, plait.frontend.run
        from plait.tracing.table import Method, _may_be_unread, implements
        early = dict(implements.entries)
        implements.get(Method("absent"))
        found = dict(implements.entries)
        for topic in pkgutil.iter_modules(plait.numpy.__path__, "plait.numpy."):
            importlib.import_module(topic.name)
        assert implements.entries == found and early.items() <= found.items()
        print([function for key, (function, _) in found.items() if key not in early and not _may_be_unread(function)])
    """
    assert run_python(program) == "[]"


def test_no_rule_comes_from_half_a_module(run_python):
    program = """
        import numpy as np, plait
        from plait.tracing.table import implements
        class Interrupting(dict):
            def __setitem__(self, key, entry):
                super().__setitem__(key, entry)
                if entry[0] is np.concatenate:
                    implements.entries = dict(self)
                    raise KeyboardInterrupt
        implements.entries = Interrupting(implements.entries)
        try:
            implements.get(np.concatenate)
        except KeyboardInterrupt:
            print(plait.jit(lambda x: np.concatenate([x, x]), strict=True)(np.ones(1)))
    """
    assert run_python(program) == "[1. 1.]"
