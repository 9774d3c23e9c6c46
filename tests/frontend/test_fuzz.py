from fuzz import check, examples, programs
from hypothesis import given


def test_random_programs_agree_with_numpy_and_nearly_all_compile_whole():
    whole = []

    @examples(400, derandomize=True)
    @given(programs())
    def agrees(program):
        whole.append(check(*program))

    agrees()
    assert sum(whole) > 0.9 * len(whole)
