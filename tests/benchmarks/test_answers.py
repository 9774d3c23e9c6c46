import numpy as np
import pytest

from benchmarks.answers import Answer, difference, make_inputs
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.uint32([1, 2]), np.int64([1, 2])),
        (np.float32([1.000001, 1e-7]), np.float32([1, 0])),
        ([np.nan, -np.inf, 1 + 1e-13], [np.nan, -np.inf, 1.0]),
        (2.5, np.float64(2.5)),
        (np.empty(0), np.empty(0)),
    ],
)
def test_rounding_and_integer_width_are_not_differences(actual, expected):
    assert difference(actual, expected) is None


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([[1.0, 1.0]], [1.0, 1.0], "shape"),
        (np.float32([1]), np.float64([1]), "dtype"),
        ([1.0], [1], "dtype"),
        ([2**62 + 1], [2**62], "1 of 1"),
        ([float(np.float32(0.1))], [0.1], "1 of 1"),
        ([np.nan, 1.0], [1.0, 1.0], "1 of 2"),
        ([np.inf, 2.0], [np.inf, 1.0], "1 of 2"),
        ([2e-30], [1e-30], "1 of 1"),
    ],
)
def test_differences_are_named(actual, expected, message):
    assert message in difference(actual, expected)


@pytest.mark.parametrize("name", WORKLOADS)
def test_numpy_agrees_with_itself(name):
    inputs = make_inputs(name, 1000)
    answer = Answer(name, inputs)
    assert answer.fault_in(WORKLOADS[name].function(*inputs), inputs) is None


def test_an_argument_left_unwritten_is_a_fault():
    inputs = make_inputs("adam_step", 1000)
    assert Answer("adam_step", inputs).fault_in(None, inputs).startswith("argument 0 differs")


def test_a_missing_result_is_a_fault():
    inputs = make_inputs("black_scholes", 1000)
    answer = Answer("black_scholes", inputs)
    assert answer.fault_in(answer.results[0], inputs) == "1 results, not 2"


@pytest.mark.parametrize(("name", "bytes_per_element"), [("haversine", (4 + 1) * 8), ("adam_step", (4 + 3) * 4)])
def test_bytes_moved_counts_reads_and_writes(name, bytes_per_element):
    assert Answer(name, make_inputs(name, 1000)).bytes_moved == 1000 * bytes_per_element
