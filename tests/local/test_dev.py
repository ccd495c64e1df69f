import json
import signal
import socket

import httpx
import pytest
import redis
from confluent_kafka import Producer

from selector.errors import AdpickError
from selector.local import data_folder
from selector.local.adpick import ADPICK
from selector.local.ports import HOST, free_port, port_or_free
from tests.support.processes import Family
from tests.support.services import require_apache_kafka
from tests.support.waiting import wait_for

pytestmark = pytest.mark.services


class Dev(Family):
    def __init__(self, folder, *args, env=None):
        self.ready_file = folder / "ready.json"
        self.scratch = folder / "scratch"
        self.scratch.mkdir(exist_ok=True)
        flags = ["--port=0", f"--data-dir={folder / 'data'}", f"--ready-file={self.ready_file}"]
        super().__init__([*ADPICK, "dev", *flags, *args], {"TMPDIR": self.scratch, **(env or {})})

    def addresses(self):
        self.wait_for(self.ready_file.exists)
        return json.loads(self.ready_file.read_text())


def impressions(http):
    return sum(arm["impressions"] for arm in http.get("/v1/experiments/home").json()["arms"])


def show_an_ad(http):
    decision = http.post("/v1/select", json={"experiment": "home"}).raise_for_status().json()
    http.post("/v1/events", json={"impressions": [decision]}).raise_for_status()


def test_apache_keeps_its_data_and_goes_on_counting_after_a_restart(tmp_path):
    require_apache_kafka()
    with Dev(tmp_path) as dev, httpx.Client(base_url=dev.addresses()["http"], timeout=60) as http:
        http.put("/v1/experiments/home", json={"arms": ["a", "b"]}).raise_for_status()
        show_an_ad(http)
        wait_for(lambda: impressions(http) == 1)
        dev.head.send_signal(signal.SIGINT)
        dev.finish()
        assert dev.head.returncode == 0
        assert not dev.ready_file.exists()
    with Dev(tmp_path) as dev, httpx.Client(base_url=dev.addresses()["http"], timeout=60) as http:
        show_an_ad(http)
        wait_for(lambda: impressions(http) == 2)
        dev.head.kill()
        dev.finish()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_memory_broker_answers_and_leaves_nothing_behind(tmp_path, number):
    with Dev(tmp_path, "--broker=memory", "--backends-only") as dev:
        addresses = dev.addresses()
        assert addresses["http"] is None
        assert redis.Redis.from_url(addresses["redis"]).ping()
        assert dev.member("-server")  # So a Redis that was left behind would be seen.
        assert Producer({"bootstrap.servers": addresses["kafka"]}).list_topics(timeout=30).brokers
        dev.head.send_signal(number)
        stdout, _ = dev.finish()
    assert dev.head.returncode == 0
    assert f"export ADPICK_KAFKA={addresses['kafka']} ADPICK_REDIS={addresses['redis']}" in stdout
    assert list(tmp_path.rglob("*")) == [dev.scratch]


def test_settings_reach_the_children_and_a_dead_child_ends_dev_with_the_cause(tmp_path):
    elsewhere = f"{HOST}:{free_port()}"
    env = {"ADPICK_GRACE_S": "7", "ADPICK_KAFKA": elsewhere, "ADPICK_KAFKA_SECURITY": "SSL"}
    with Dev(tmp_path, "--broker=memory", env=env) as dev:
        kafka = dev.addresses()["kafka"]
        worker = dev.member("selector worker")
        assert float(worker.environ()["ADPICK_GRACE_S"]) == 7
        assert worker.environ()["ADPICK_KAFKA"] == kafka != elsewhere
        worker.kill()
        _, stderr = dev.finish()
    assert dev.head.returncode == 1
    assert "Worker was killed by signal 9" in stderr


def test_a_taken_port_is_refused_for_the_server_and_avoided_for_a_backend(tmp_path):
    with socket.create_server((HOST, free_port())) as taken:
        port = taken.getsockname()[1]
        with Dev(tmp_path, f"--port={port}") as dev:
            _, stderr = dev.finish()
        assert dev.head.returncode == 1
        assert f"cannot listen on port {port}" in stderr
        assert port_or_free(port) != port
    assert port_or_free(port) == port


def test_a_second_dev_is_refused_the_data_folder(tmp_path):
    with data_folder.claimed(tmp_path / "data"), Dev(tmp_path) as dev:
        _, stderr = dev.finish()
    assert dev.head.returncode == 1
    assert "another `adpick dev` is using" in stderr


@pytest.mark.parametrize(
    ("name", "message"), [(data_folder.STAMP, "format '2'"), ("kafka", "was not made by")]
)
def test_a_folder_of_another_format_or_owner_is_refused_untouched(tmp_path, name, message):
    (tmp_path / name).write_text("2")
    with pytest.raises(AdpickError, match=message), data_folder.claimed(tmp_path):
        pass
    assert (tmp_path / name).read_text() == "2"
