from fuzz_gradients import check


def test_random_programs_agree_with_finite_differences():
    assert sum(map(check, range(25))) >= 20
