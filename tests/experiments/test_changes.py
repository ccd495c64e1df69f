import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from selector.bandit.counts.periods import PERIODS
from selector.errors import AdpickError, Conflict, NotFound, TooLarge
from selector.experiments import changes
from selector.experiments.experiment import Spec, Verdict
from selector.limits import MAX_ARMS, MAX_EXCLUSIONS

NOW = 1_800_000_000


def put(current, *arms, name="home", now=NOW, data=(), **options):
    spec = msgspec.convert({"arms": list(arms), **options}, Spec)
    return changes.apply_spec(current, name, spec, now, set(data))


@pytest.fixture
def running():
    return put(None, "a", "b", "c")


@pytest.fixture
def stopped(running):
    return replace(running, verdict=Verdict(winner="a", reason="pbest", at=NOW, evidence={"n": 1}))


def test_the_same_arms_later_or_in_another_order_change_nothing(stopped):
    assert put(stopped, "c", "a", {"name": "b", "keep_data": True}, now=NOW + 9) == stopped


def test_omitted_options_go_back_to_their_defaults():
    assert put(put(None, "a", sticky=True), "a").options.sticky is False


def test_arms_keep_their_places_when_retired_and_put_back(running):
    retired = put(running, "d", "c", "a")
    assert [(arm.name, arm.live) for arm in retired.arms] == [
        ("a", True),
        ("b", False),
        ("c", True),
        ("d", True),
    ]
    back = put(retired, "b", "d", "c", "a", now=NOW + 5)
    assert [(arm.name, arm.added_at - NOW) for arm in back.arms if arm.live] == [
        ("a", 0),
        ("b", 5),
        ("c", 0),
        ("d", 0),
    ]


@pytest.mark.parametrize(("arms", "reopens"), [("abcd", True), ("bc", True), ("ab", False)])
def test_only_a_new_arm_or_a_retired_winner_reopens(stopped, arms, reopens):
    assert (put(stopped, *arms).verdict is None) == reopens


@pytest.mark.parametrize("model", [{"payload": 7}, {"coefficients": {"x": 1}}])
def test_an_arm_with_data_becomes_another_model_only_with_keep_data(running, model):
    with pytest.raises(Conflict, match="keep_data"):
        put(running, {"name": "a", **model}, data="a")
    kept = put(running, {"name": "a", **model, "keep_data": True}, data="a")
    assert kept == put(running, {"name": "a", **model}, data="bc") != put(running, "a")


@pytest.mark.parametrize(
    "option",
    [
        {"replicates": 50},
        {"click_window_s": 5},
        {"reward": "value"},
        {"features": [{"name": "hour", "min": 0, "max": 24}]},
    ],
)
def test_what_lays_out_the_counts_cannot_change(running, option):
    with pytest.raises(Conflict, match=f"{next(iter(option))} cannot change"):
        put(running, "a", **option)


def test_integer_names_are_strings():
    experiment = put(None, 7, {"name": 8}, control=7)
    assert [arm.name for arm in experiment.arms] == ["7", "8"]
    assert put(experiment, "7", "8", control="7") == experiment


@pytest.mark.parametrize(
    ("arms", "options", "fault"),
    [
        ([7, "7"], {}, "more than once"),
        (["a\x1b[2J"], {}, "control characters"),
        (["a"], {"control": "b"}, "not one of the arms"),
        (["a"], {"holdout": 0.1}, "needs a control"),
        (["a"], {"mode": "observe"}, "needs a control"),
        ([{"name": "a", "max_share": 0.5}], {}, "add up to less than 1"),
        (["a", "b", "c"], {"floor": 0.4}, "cannot each have"),
        (["a"], {"policy": "beta", "reward": "value"}, "counts clicks"),
        (["a"], {"prior": {"rate": 2}}, "below 1"),
        (["a"], {"policy": "ucb1", "features": [{"name": "x", "min": 0, "max": 1}]}, "bootstrap"),
    ],
)
def test_an_impossible_definition_is_refused(arms, options, fault):
    with pytest.raises(AdpickError, match=fault):
        put(None, *arms, **options)


@pytest.mark.parametrize("name", ["", "x" * 201, "a/b", "..", " a", "a\n"])
def test_a_name_that_cannot_be_used_is_refused(name):
    with pytest.raises(AdpickError, match="name"):
        put(None, "a", name=name)


def test_a_new_arm_in_a_full_experiment_takes_the_place_of_the_first_to_retire():
    full = put(put(None, *range(MAX_ARMS)), *range(MAX_ARMS - 1), now=NOW + 2)
    after = put(put(full, 0, now=NOW + 4), 0, "new", now=NOW + 8)
    assert len(after.arms) == MAX_ARMS
    assert (after.arms[-1].name, after.arms[-1].since) == ("new", NOW + 5)
    assert put(after, 0, "new", now=NOW + 9) == after


def test_daily_retrains_never_fill_an_experiment():
    feature, experiment = {"name": "site", "categories": list(map(str, range(30)))}, None
    for day in range(100):
        arms = [{"name": f"model-{n}", "payload": "x" * 50_000} for n in (day, day + 1)]
        experiment = put(experiment, *arms, features=[feature], now=NOW + day * 86_400)
    assert {arm.name for arm in experiment.arms if arm.live} == {"model-99", "model-100"}


@pytest.mark.parametrize("parent", ["a", "b", "nobody"])
def test_an_arm_cannot_inherit_from_itself_its_heir_or_a_stranger(parent):
    heir = {"name": "b", "inherits": {"arm": "a"}}
    with pytest.raises(AdpickError, match="no earlier arm"):
        put(put(None, "a", heir), {"name": "a", "inherits": {"arm": parent}}, heir)


def test_an_archived_experiment_takes_no_change(running):
    archived = changes.archive(running)
    for change in (lambda e: put(e, "a"), changes.unpin, lambda e: changes.resume(e, NOW)):
        with pytest.raises(Conflict, match="archived"):
            change(archived)


def test_controls_outlast_apply(running):
    held = changes.pause(changes.pin(changes.disable(running, "a"), "b"), {"b": 0.5, "c": 0.5})
    held = changes.exclude(held, NOW - 9, NOW, NOW)
    assert put(held, "a", "b", "c") == held
    assert put(put(held, "b", "c"), "a", "b", "c") == held


def test_no_change_leaves_an_experiment_without_an_arm_to_serve(running):
    one_left = changes.disable(changes.disable(running, "a"), "b")
    with pytest.raises(Conflict, match="last live arm"):
        changes.disable(one_left, "c")
    with pytest.raises(Conflict, match="every listed arm is disabled"):
        put(one_left, "a", "b")
    with pytest.raises(Conflict, match="pinned"):
        put(changes.pin(running, "a"), "b")
    with pytest.raises(Conflict, match="disabled"):
        changes.pin(one_left, "a")
    with pytest.raises(NotFound):
        changes.stop(running, "z", NOW)


def test_disabling_a_pinned_arm_ends_the_pin(running):
    assert changes.disable(changes.pin(running, "a"), "a").pinned is None


def test_a_second_pause_keeps_the_first_shares(running):
    paused = changes.pause(running, {"a": 1.0})
    assert changes.pause(paused, {"b": 1.0}) == paused
    assert changes.resume(paused, NOW) == running


def test_resume_sets_a_verdict_aside_and_says_when(stopped):
    resumed = changes.resume(stopped, NOW + 1)
    assert (resumed.verdict, resumed.resumed_at) == (None, NOW + 1)


def test_stop_promotes_a_waiting_verdict_or_overrules_it(stopped):
    waiting = replace(stopped, verdict=replace(stopped.verdict, promoted=False))
    assert changes.stop(waiting, "a", NOW + 1, named=False) == stopped
    assert stopped.watched_winner == "a" and not changes.stop(waiting, "a", NOW).watched_winner
    assert changes.stop(waiting, "b", NOW).verdict == Verdict(winner="b", reason="manual", at=NOW)


@given(st.lists(st.tuples(st.floats(0, 1e6), st.floats(0.01, 1e6)), min_size=1, max_size=4))
def test_an_excluded_span_covers_what_was_asked_and_splits_no_stored_period(spans):
    experiment = put(None, "a")
    for age, length in spans:
        start, end = NOW - age, NOW - age + length
        before, experiment = experiment, changes.exclude(experiment, start, end, NOW)
        assert any(s.start <= start and end <= s.end for s in experiment.exclusions)
        cuts = np.array(experiment.cuts)
        assert (PERIODS.bounds(cuts, NOW, before.cuts)[0] == cuts).all()
        assert changes.exclude(experiment, start, end, NOW + 999) == experiment


def test_excluding_reopens_the_verdict_and_can_be_undone(running, stopped):
    first = changes.exclude(stopped, NOW - 9, NOW - 6, NOW)
    both = changes.exclude(first, NOW - 6, NOW, NOW)
    assert first.verdict is None
    assert changes.include(both, NOW - 6, NOW - 5) == first
    assert changes.include(replace(both, verdict=stopped.verdict), 0, NOW) == running


def test_exclusions_are_limited(running):
    for second in range(NOW, NOW + MAX_EXCLUSIONS):
        running = changes.exclude(running, second, second + 1, NOW)
    with pytest.raises(TooLarge):
        changes.exclude(running, 0, 1, NOW)


def test_a_change_is_described_in_words(stopped):
    after = put(stopped, "a", {"name": "b", "max_share": 0.5}, "d", sticky=True)
    assert changes.describe(stopped, after) == [
        "sticky from false to true",
        "arm 'b': max_share from 1.0 to 0.5",
        "retired arm 'c'",
        "added arm 'd'",
        "reopened, setting aside the verdict for 'a'",
    ]
