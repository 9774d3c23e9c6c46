import itertools
import random

from plait.runtime.ordering import History, dependencies, follow, forget


def test_neighboring_reads_overlap_and_a_write_runs_alone():
    steps = [("", "a"), ("a", ""), ("a", ""), ("", "a"), ("a", "b")]
    assert dependencies(steps) == [set(), {0}, {0}, {0, 1, 2}, {3}]


def test_repeats_are_dropped_and_a_variable_in_both_sets_is_written():
    assert dependencies([("aa", "aa"), ("a", ""), ("aa", "a"), ("a", "")]) == [set(), {0}, {0, 1}, {2}]


def test_exactly_the_conflicting_steps_are_ordered():
    draw = random.Random(0)
    steps = [[draw.choices("abcdefgh", k=draw.randrange(3)) for _ in "rw"] for _ in range(300)]
    before, expected = [], [set() for _ in steps]
    for direct in dependencies(steps):
        before.append(direct.union(*(before[each] for each in direct)))
    for (early, (reads, writes)), (late, (then_reads, then_writes)) in itertools.combinations(enumerate(steps), 2):
        if set(writes) & {*then_reads, *then_writes} or set(reads) & set(then_writes):
            expected[late] |= {early, *expected[early]}
    assert before == expected


def test_a_step_that_is_forgotten_is_not_waited_for():
    history = History()
    for step, sets in {"write": ([], [history]), "read": ([history], [])}.items():
        follow(step, *sets)
        forget(step, *sets)
    assert follow("last", [], [history]) == set()
