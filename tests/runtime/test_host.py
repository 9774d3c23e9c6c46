import re
from pathlib import Path

import plait

OF_ONE_SYSTEM = re.compile(
    r"sys\.platform|platform\.system|os\.(name|uname|fork|register_at_fork|sched_|gete?uid)|mmap\.|time\.CLOCK_"
    r"|\"/(proc|sys|dev|tmp)\b|CDLL|import (fcntl|resource|pwd)\b|\"(pthread_\w+|syscall|futex)\""
)


def test_only_one_module_knows_the_operating_system():
    files = Path(plait.__file__).parent.rglob("*.py")
    assert [file.name for file in files if OF_ONE_SYSTEM.search(file.read_text())] == ["host.py"]


def test_code_generates_for_arm_linux_and_macos(run_python):
    """With none of x86's features on offer, the generators write what they would on Arm. It also runs here."""
    program = """
        import struct
        import llvmlite.binding as llvm, numpy as np, plait
        from plait.runtime import host, machine_code

        machine_code._FEATURES, host.HUGE_PAGE_ADVICE, texts, imports = "+neon", None, set(), machine_code._imports
        machine_code._imports = lambda text: texts.add(text) or imports(text)

        def program(x, ids):
            distinct, numbers = np.unique(ids[x > 0], return_inverse=True)
            totals = np.bincount(numbers, np.exp(x[x > 0]))
            rows = np.sin(x.astype("f")).reshape(-1, 100)
            return np.cumsum(totals), np.argsort(ids, stable=True), np.searchsorted(distinct, ids), rows.argmax(1)

        random = np.random.default_rng(0)
        arguments = random.normal(size=100_000), random.integers(0, 2**40, 100_000)
        for ours, numpy in zip(plait.jit(program, strict=True)(*arguments), program(*arguments)):
            assert np.allclose(ours, numpy)

        llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
        for triple, cpu, header in [
            ("aarch64-unknown-linux-gnu", "neoverse-n1", lambda code: (code[:4], code[18]) == (b"\\x7fELF", 183)),
            ("arm64-apple-macosx13.0", "apple-m1", lambda code: code[:8] == struct.pack("<II", 0xFEEDFACF, 0x100000C)),
        ]:
            machine = llvm.Target.from_triple(triple).create_target_machine(cpu, "", 2, "pic", "small")
            for text in texts:
                assert "llvm.x86" not in text
                with machine_code.parsed(machine_code._with_room_for_calls(text), machine) as module:
                    assert header(machine.emit_object(module))
        print(len(texts))
    """
    assert int(run_python(program)) >= 4
