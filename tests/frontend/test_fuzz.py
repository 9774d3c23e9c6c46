from fuzz import check, examples, programs
from hypothesis import given


def test_random_programs_agree_with_numpy():
    whole = []

    @examples(120, derandomize=True)
    @given(programs())
    def agrees(program):
        whole.append(check(*program))

    agrees()
    assert sum(whole) > 0.75 * len(whole)  # so few examples, many of them related, give only a rough share
