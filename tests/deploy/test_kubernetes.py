"""deploy/kubernetes, against Kubernetes' schemas and the real commands. No cluster is started."""

from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from selector.local.adpick import ADPICK
from selector.local.ports import HOST, free_port
from selector.local.process import Process
from selector.settings import Settings
from tests.support.waiting import wait_for

FOLDER = Path(__file__).parents[2] / "deploy" / "kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
OBJECTS = [
    each
    for name in KUSTOMIZATION["resources"]
    for each in yaml.safe_load_all((FOLDER / name).read_text())
]
PODS = {o["metadata"]["name"]: o["spec"]["template"] for o in OBJECTS if o["kind"] == "Deployment"}
OLDEST_KUBERNETES = "1.31"


@pytest.mark.parametrize("version", [OLDEST_KUBERNETES, kubernetes_validate.latest_version()])
def test_every_object_fits_its_schema(version):
    for each in OBJECTS:
        kubernetes_validate.validate(each, version, strict=True)
    misspelt = OBJECTS[0] | {"spec": OBJECTS[0]["spec"] | {"replica": 2}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_each_selector_finds_one_kind_of_pod():
    for each in OBJECTS:
        wanted = each["spec"]["selector"].get("matchLabels", each["spec"]["selector"])
        assert sum(wanted.items() <= p["metadata"]["labels"].items() for p in PODS.values()) == 1


def test_prometheus_looks_for_services_and_ports_that_exist():
    services = {o["metadata"]["name"]: o["spec"] for o in OBJECTS if o["kind"] == "Service"}
    for job in yaml.safe_load((FOLDER.parent / "prometheus.yml").read_text())["scrape_configs"]:
        [found], [container] = job["dns_sd_configs"], PODS[job["job_name"]]["spec"]["containers"]
        assert services[found["names"][0]]["publishNotReadyAddresses"]
        assert {"name": "http", "containerPort": found["port"]} in container["ports"]


def test_the_variables_are_settings():
    for literal in KUSTOMIZATION["configMapGenerator"][0]["literals"]:
        assert literal.partition("=")[0].removeprefix("ADPICK_").lower() in Settings.model_fields


@pytest.mark.services
@pytest.mark.parametrize("name", PODS)
def test_a_pod_without_kafka_or_redis_is_alive_but_not_ready(name, tmp_path):
    [container] = PODS[name]["spec"]["containers"]
    ports = {each["name"]: free_port() for each in container["ports"]}
    here = {f"={each['containerPort']}": f"={ports[each['name']]}" for each in container["ports"]}
    args = container["args"]
    for old, new in (here | {"0.0.0.0": HOST, "=/tmp": f"={tmp_path}"}).items():
        args = [arg.replace(old, new) for arg in args]
    nowhere = f"{HOST}:{free_port()}"
    settings = Settings(
        kafka=nowhere, redis=f"redis://{nowhere}", admin_token="a", client_token="c"
    )

    def status(probe):
        """The kubelet sends no token, and the pod's address as the host."""
        asked = container[f"{probe}Probe"]["httpGet"]
        url = f"http://{HOST}:{ports[asked['port']]}{asked['path']}"
        pod.check()
        try:
            return httpx.get(url, headers={"host": "pod"}, trust_env=False, timeout=60).status_code
        except httpx.ConnectError:
            return None

    with Process(name, [*ADPICK, *args], tmp_path, settings.environ()) as pod:
        assert wait_for(lambda: status("startup"), 180) == 200
        assert (status("liveness"), status("readiness")) == (200, 503)
