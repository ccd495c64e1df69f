import signal
import sys

import pytest
import redis

from selector.errors import Unavailable
from selector.local import cache, process
from selector.local.ports import is_free
from selector.local.process import Process, running
from selector.local.redis import RedisServer
from tests.support.processes import Family
from tests.support.waiting import wait_for

PARENT_OF_A_STUBBORN_TREE = """
import pathlib, sys, time
from selector.local.process import Process
with Process("tree", ["sh", "-c", "trap '' TERM HUP; sleep 600 & sleep 601"], pathlib.Path(sys.argv[1])):
    time.sleep(600)
"""  # noqa: E501


def test_children_and_grandchildren_die_with_a_parent_that_is_killed(tmp_path):
    with Family([sys.executable, "-c", PARENT_OF_A_STUBBORN_TREE, tmp_path]) as family:
        family.wait_for(lambda: sum(p.name() == "sleep" for p in family.members()) == 2)
        family.head.kill()
        family.finish()
        assert family.members() == []


def test_a_process_that_ignores_sigterm_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "STOP_TIMEOUT_S", 0.1)
    with Process("deaf", ["sh", "-c", "trap '' TERM; echo deaf; sleep 600"], tmp_path) as deaf:
        wait_for(deaf.output)
        assert deaf.stop() == -signal.SIGKILL


def test_a_failed_start_names_the_cause_and_stops_the_others(tmp_path):
    good = RedisServer(tmp_path / "good")
    bad = RedisServer(tmp_path / "bad", config={"maxmemory": "plenty"})
    with pytest.raises(Unavailable, match=r"(?s)exit code 1.*plenty"), running(good, bad):
        pass
    assert good.exit_code == 0
    assert is_free(good.port)


def test_someone_elses_server_on_the_port_is_not_taken_for_ours(own_redis, tmp_path):
    with pytest.raises(Unavailable, match="already in use"):
        RedisServer(tmp_path / "second", own_redis.port).start()


def test_a_killed_redis_comes_back_on_its_port_with_its_data(tmp_path):
    with RedisServer(tmp_path, config={"appendonly": "yes"}) as server:
        redis.Redis.from_url(server.url).set("kept", "yes")
        server.kill()
        server.start()
        assert redis.Redis.from_url(server.url).get("kept") == b"yes"


def test_an_interrupted_fetch_starts_again_and_a_finished_one_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: tmp_path / name)

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached("tool", interrupted)
    cache.cached("tool", lambda folder: (folder / "whole").touch())
    folder = cache.cached("tool", interrupted)
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]
