import pytest

from benchmarks.measure import Outcome
from benchmarks.report import duration, report
from benchmarks.run import Results


def ms(milliseconds):
    return Outcome("ok", milliseconds / 1000, bytes_moved=20_000_000)


def at_large(**programs):
    return {("large", program, name): outcome for program, row in programs.items() for name, outcome in row.items()}


TEXT = report(
    Results(
        copy_bandwidth=40e9,
        warm=at_large(
            haversine={"numpy": ms(100), "plait": ms(2), "jax": ms(16), "numba": Outcome("wrong", detail="result 0")},
            adam_step={"numpy": ms(2), "plait": ms(1), "jax": Outcome("timeout", detail="over 60 s")},
            heat_steps={"numpy": ms(9), "plait": Outcome("failed", detail="ImportError: no jit\nand more")},
            filtered_revenue={"numpy": ms(1), "plait": ms(2)},
        ),
        first=at_large(haversine={"plait": ms(100), "jax": ms(150)}, adam_step={"plait": ms(300)}),
    )
)


def rows(program):
    lines = [line for line in TEXT.splitlines() if line.startswith(f"| {program}")]
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines]


def test_plait_is_compared_with_the_fastest_right_peer():
    comparison, all_times = rows("haversine")
    assert comparison == ["100 ms", "2 ms", "16 ms", "jax", "8.00", "10.0", "25%", "100 ms", "150 ms"]
    assert all_times == ["100 ms", "2 ms", "16 ms", "wrong"]


def test_a_failure_has_no_ratio_and_is_explained():
    assert rows("heat_steps")[0] == ["9 ms", "failed", "9 ms", "numpy", "", "", "", "", ""]
    assert "- plait, failed on heat_steps: `ImportError: no jit`" in TEXT


@pytest.mark.parametrize(
    "line",
    [
        "Geometric mean, dense: 4.00 (2 of 8 programs)",
        "Geometric mean, masked: 0.50 (1 of 2 programs)",
        "Geometric mean, irregular: 0.50 (1 of 12 programs)",
        "Minimum ratio: 0.50 (filtered_revenue)",
        "Median first call, plait: 200 ms (2 of 4 programs)",
    ],
)
def test_summary(line):
    assert line in TEXT


def test_durations_keep_three_digits():
    assert [duration(seconds) for seconds in (3.141e-7, 9.996e-4, 0.1234, 21)] == ["0.314 µs", "1 ms", "123 ms", "21 s"]
