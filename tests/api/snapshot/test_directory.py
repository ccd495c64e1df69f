import time
import unicodedata

import pytest
from msgspec.structs import replace

from selector.analysis.report.summary import REOPENED_S
from selector.api.snapshot.directory import Counts, Directory, Query, page_of
from selector.errors import AdpickError
from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Reopening, Spec, Verdict
from selector.store.feed import Flags

PLAIN = apply_spec(None, "plain", Spec(arms=["a", "b"]), 0, set())
WAITING = Verdict(winner="a", reason="pbest", at=0, promoted=False)


def put(directory, name, *warnings, **fields):
    directory.put(replace(PLAIN, name=name, **fields), Flags(False, warnings))


async def names(directory, **query):
    entries, _ = await directory.search(Query(**query))
    return [entry.name for entry in (await page_of(entries, "", 100))[0]]


@pytest.fixture
def directory():
    directory = Directory()
    put(directory, "a-archived", "click_drop", archived=True, verdict=WAITING)
    put(directory, "b-plain")
    put(directory, "c-paused", paused_shares={})
    put(directory, "y-won", verdict=WAITING)
    put(directory, "z-harmful", "guardrail", "click_drop")
    return directory


async def test_what_needs_attention_comes_first_and_the_archived_last(directory):
    assert await names(directory) == ["y-won", "z-harmful", "b-plain", "c-paused", "a-archived"]
    assert await names(directory, attention=True) == ["y-won", "z-harmful"]
    assert await names(directory, kind="click_drop") == ["z-harmful"]
    assert await names(directory, state="paused") == ["c-paused"]


async def test_counts_ignore_the_filters_but_not_the_scope(directory):
    entries, counts = await directory.search(Query("*-*a*", "paused"))
    states = {"archived": 1, "running": 2, "paused": 1}
    assert (len(entries), counts) == (1, Counts(4, 1, states, {"guardrail": 1, "click_drop": 1}))


async def test_a_reopening_needs_attention_for_a_day(monkeypatch):
    directory, now = Directory(), time.time()
    put(directory, "home", reopened=Reopening(at=now, cause="", evidence_from=0, winner="a"))
    assert await names(directory, kind="reopened") == ["home"]
    monkeypatch.setattr(time, "time", lambda: now + REOPENED_S)
    assert await names(directory, attention=True) == []


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("camp-041", "041 "),
        ("İstanbul", "istanbul"),
        ("Diyarbakır", "DIYARBAKIR"),  # noqa: RUF001
        (unicodedata.normalize("NFD", "café-1"), "Café"),
        ("cafe-1", " CAFÉ"),
        ("Straße", "strasse"),
        ("Łódź", "lodz"),
        ("50%.*", "%.*"),
    ],
)
async def test_search_ignores_case_accents_and_outer_spaces(directory, name, typed):
    put(directory, name)
    assert await names(directory, text=typed) == [name]


async def test_pages_miss_and_repeat_nothing_while_experiments_come_and_go():
    directory, everyone = Directory(), [f"広告-{n:05}" for n in range(12_000)]
    for name in reversed(everyone):
        put(directory, name)
    seen, cursor = [], ""
    while cursor is not None:
        page, cursor = await page_of((await directory.search(Query()))[0], cursor, 3000)
        seen += [entry.name for entry in page]
        directory.remove(seen[-1])
        put(directory, f"earlier-{len(seen)}")
    assert seen == everyone


@pytest.mark.parametrize("cursor", ["!", "é", "eA", "_w"])
async def test_a_made_up_cursor_is_refused(cursor):
    with pytest.raises(AdpickError, match="`next`"):
        await page_of([], cursor, 1)
