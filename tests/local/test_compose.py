"""docker-compose.yml, as Compose itself reads it. No container is started."""

import json
import shutil
import subprocess
from pathlib import Path

import click
import pytest

from selector.cli.main import main
from selector.settings import Settings
from tests.support.containers import KAFKA_IMAGE, REDIS_IMAGE
from tests.support.programs import program

ROOT = Path(__file__).parents[2]


def compose_config(folder):
    shutil.copy(ROOT / "docker-compose.yml", folder)
    command = [program("docker-compose"), "config", "--format=json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def make_tokens(folder):
    subprocess.run([program("make"), "-f", ROOT / "Makefile", ".env"], cwd=folder, check=True)
    return folder / ".env"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = make_tokens(tmp_path_factory.mktemp("compose")).parent
    return json.loads(compose_config(folder).stdout)["services"]


def test_every_service_has_a_health_check_and_publishes_only_on_loopback(services):
    assert set(services) == {"kafka", "redis", "worker", "server"}
    assert all(service["healthcheck"]["test"] for service in services.values())
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_backends_keep_their_data_and_are_the_images_that_the_tests_use(services):
    kafka, redis = services["kafka"], services["redis"]
    assert (kafka["image"], redis["image"]) == (KAFKA_IMAGE, REDIS_IMAGE)
    assert kafka["volumes"][0]["target"] == kafka["environment"]["KAFKA_LOG_DIRS"]
    assert redis["volumes"][0]["target"] == "/data"
    assert "--appendonly yes --maxmemory-policy noeviction" in " ".join(redis["command"])


@pytest.mark.parametrize("name", ["worker", "server"])
def test_adpick_knows_the_flags_and_variables_that_compose_gives_it(services, name):
    subcommand, *args = services[name]["command"]
    port = main.get_command(click.Context(main), subcommand).make_context("", args).params["port"]
    assert f":{port}/" in services[name]["healthcheck"]["test"][-1]
    assert set(services[name]["environment"]) <= {
        f"ADPICK_{field.upper()}" for field in Settings.model_fields
    }


def test_tokens_are_required_private_and_different_in_each_checkout(services, tmp_path):
    assert "make .env" in compose_config(tmp_path).stderr
    tokens = make_tokens(tmp_path)
    assert tokens.stat().st_mode & 0o077 == 0
    for role in ("ADMIN", "CLIENT"):
        assert services["server"]["environment"][f"ADPICK_{role}_TOKEN"] not in tokens.read_text()
