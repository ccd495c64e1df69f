import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streams.aggregate.join_state import JoinState, copy_numbers
from streams.blocks import ID

ROW = np.dtype(ID)


def rows(numbers):
    """Ids that often share their first 64 bits, so that only all 96 tell them apart."""
    return np.array([(number // 3, number % 3) for number in numbers], ROW)


@given(
    st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 3000), st.integers(0, 4)), max_size=8)
)
def test_a_join_state_and_its_restored_copy_agree_with_a_plain_list(steps):
    state, segments, kept = JoinState(ROW, least_capacity=16), [], []
    for time, (start, count, life) in enumerate(steps):
        numbers = list(range(start, start + count))
        state.add(rows(numbers), time)
        state.set_matched(state.find(rows(range(0, 6000, 5)))[1])
        segments.append(state.seal())
        kept.append((time, numbers))
        del segments[: state.expire(time - life)]
        kept = [each for each in kept if each[0] >= time - life]

    restored = JoinState(ROW, least_capacity=16)
    restored.restore(segments[:2])
    restored.restore(segments[2:])
    for each in (state, restored):
        found, positions = each.find(rows(range(6000)))
        assert sorted(found) == sorted(number for _, numbers in kept for number in numbers)
        assert np.array_equal(each.rows(positions), rows(found))
        assert np.array_equal(each.matched(positions), found % 5 == 0)


@given(st.lists(st.integers(0, 12)))
def test_copies_are_numbered_in_order(numbers):
    expected = [numbers[:place].count(number) for place, number in enumerate(numbers)]
    assert copy_numbers(rows(numbers)).tolist() == expected
