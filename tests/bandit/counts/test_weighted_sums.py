import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from selector.bandit.counts.bootstrap import weighted_sums, weights


@given(
    st.lists(st.integers(1, 700), min_size=1, max_size=5),
    st.sampled_from([2, 7, 63, 64, 100]),
    st.sampled_from([(1, 1), (1, 10**13), (3, 120), (3, 10**15)]),
)
def test_each_quick_way_of_adding_up_gives_the_plain_sum(sizes, replicates, shape):
    columns, most = shape
    random, firsts = np.random.default_rng(0), np.cumsum([0, *sizes[:-1]])
    bits = weights(random.integers(0, 2**63, sum(sizes)).astype(np.uint64), replicates)
    moments = random.integers(1, most + 1, (sum(sizes), columns))
    groups = zip(np.split(bits, firsts[1:]), np.split(moments, firsts[1:]), strict=True)
    expected = [b.T.astype(np.int64) @ m for b, m in groups]
    assert np.array_equal(weighted_sums(bits, moments, firsts), expected)
