"""TLS and passwords, against a real Kafka and a real Redis that demand them."""

import json
import os
import subprocess
from urllib.parse import quote

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from selector.local.adpick import ADPICK, Server, Worker
from selector.local.kafka import ApacheKafka
from selector.local.ports import HOST, free_port
from selector.local.redis import RedisServer
from tests.support.services import fresh_settings, require_apache_kafka
from tests.support.stack import running_stack
from tests.support.waiting import wait_for

pytestmark = pytest.mark.services

SECRET = "hush4711"  # Part of every password here, right or wrong.
KAFKA_PASSWORD = f"kafka-{SECRET}"
REDIS_PASSWORD = f"redis/@:{SECRET}"
LOGIN = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    client = authority.issue_cert("adpick.test")
    blobs = {
        "ca": authority.cert_pem,
        "other_ca": trustme.CA().cert_pem,
        "server": authority.issue_cert(HOST).private_key_and_cert_chain_pem,
        "client": client.cert_chain_pems[0],
        "client_key": client.private_key_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return {name: folder / name for name in blobs}


@pytest.fixture(scope="module")
def listeners(tmp_path_factory, pems):
    """The broker's address for each security protocol."""
    require_apache_kafka()
    addresses = {name: f"{HOST}:{free_port()}" for name in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    users = [f"--add-scram=SCRAM-SHA-{n}=[name=ads,password={KAFKA_PASSWORD}]" for n in (256, 512)]
    kafka = ApacheKafka(tmp_path_factory.mktemp("kafka"), format_args=users)
    kafka.config["listeners"] += "".join(f",{name}://{at}" for name, at in addresses.items())
    scram = f"{LOGIN}.scram.ScramLoginModule required;"
    plain = f'{LOGIN}.plain.PlainLoginModule required user_ads="{KAFKA_PASSWORD}";'
    logins = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram}
    kafka.config |= {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": pkcs8_key(pems["server"]),
        "ssl.keystore.certificate.chain": pems["server"].read_text(),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pems["ca"],
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        **{
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
            for listener in ("sasl_ssl", "sasl_plaintext")
            for mechanism, login in logins.items()
        },
    }
    with kafka:
        yield addresses
        kafka.kill()


def pkcs8_key(pem):
    """The only form of key that Kafka reads."""
    key = serialization.load_pem_private_key(pem.read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


@pytest.fixture(scope="module")
def redis_url_with(tmp_path_factory, pems):
    port = free_port()
    config = {
        "port": 0,
        "tls-port": port,
        "tls-cert-file": pems["server"],
        "tls-key-file": pems["server"],
        "tls-auth-clients": "no",
        "requirepass": REDIS_PASSWORD,
    }

    def url(password=REDIS_PASSWORD, ca="ca"):
        return f"rediss://:{quote(password, safe='')}@{HOST}:{port}?ssl_ca_certs={pems[ca]}"

    with RedisServer(tmp_path_factory.mktemp("redis"), port, config):
        yield url


@pytest.fixture
def secured(listeners, redis_url_with, pems):
    def settings(security="SASL_SSL", redis=None, **overrides):
        right = {
            "kafka_security": security,
            "kafka_username": "ads",
            "kafka_password": KAFKA_PASSWORD,
            "kafka_ca_file": pems["ca"],
            "kafka_cert_file": pems["client"],
            "kafka_key_file": pems["client_key"],
        }
        return fresh_settings(listeners[security], redis or redis_url_with(), **right | overrides)

    return settings


def doctor(settings):
    """The findings on the two connections."""
    command = [*ADPICK, "doctor", "--json"]
    done = subprocess.run(command, env=os.environ | settings.environ(), capture_output=True)
    assert SECRET.encode() not in done.stdout + done.stderr
    assert done.stderr == b""
    findings = {found["check"]: found for found in json.loads(done.stdout)["checks"]}
    return findings["kafka"], findings["redis"]


@pytest.mark.parametrize(
    ("security", "mechanism"),
    [
        ("SSL", "PLAIN"),
        ("SASL_SSL", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-256"),
        ("SASL_PLAINTEXT", "SCRAM-SHA-512"),
    ],
)
def test_a_click_is_counted_through_secured_backends(secured, tmp_path, security, mechanism):
    with running_stack(secured(security, kafka_sasl_mechanism=mechanism), tmp_path) as stack:
        http = stack.http
        http.put("/v1/experiments/home", json={"arms": ["a", "b"]}).raise_for_status()
        decision = http.post("/v1/select", json={"experiment": "home"}).json()
        events = {"impressions": [decision], "clicks": [{"decision_id": decision["decision_id"]}]}
        http.post("/v1/events", json=events).raise_for_status()
        wait_for(lambda: http.get("/v1/experiments/home").json().get("clicks") == 1)
        pages = [http.get(path).text for path in ("/v1/experiments", "/v1/health", "/metrics")]
    assert SECRET not in "".join([*pages, stack.worker.output(), stack.server.output()])


def test_doctor_passes_secured_backends(secured):
    kafka, redis = doctor(secured(kafka_sasl_mechanism="SCRAM-SHA-256"))
    assert (kafka["status"], redis["status"]) == ("ok", "ok")


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_doctor_names_a_wrong_password_without_showing_it(secured, redis_url_with, mechanism):
    wrong = f"wrong-{SECRET}"
    kafka, redis = doctor(
        secured(redis=redis_url_with(wrong), kafka_password=wrong, kafka_sasl_mechanism=mechanism)
    )
    assert "Authentication failed" in kafka["detail"]
    assert "invalid username-password" in redis["detail"]


def test_a_server_signed_by_an_unknown_authority_is_refused(secured, redis_url_with, pems):
    kafka, redis = doctor(
        secured(redis=redis_url_with(ca="other_ca"), kafka_ca_file=pems["other_ca"])
    )
    assert "certificate verify failed" in kafka["detail"]
    assert "certificate verify failed" in redis["detail"]


def test_a_certificate_for_another_name_is_refused(secured, listeners, redis_url_with):
    settings = secured(redis=redis_url_with().replace(HOST, "localhost"))
    renamed = {"kafka": listeners["SASL_SSL"].replace(HOST, "localhost")}
    for found in doctor(settings.model_copy(update=renamed)):
        assert "Hostname mismatch" in found["detail"]


def test_the_wrong_protocol_and_a_mangled_url_get_hints(secured, redis_url_with):
    unquoted = f"rediss://:{SECRET}/{SECRET}@{HOST}:{free_port()}"
    kafka, redis = doctor(secured("SSL", redis=unquoted, kafka_security="PLAINTEXT"))
    assert "ADPICK_KAFKA_SECURITY=PLAINTEXT" in kafka["detail"]
    assert "ADPICK_REDIS is not a URL" in redis["detail"]


@pytest.mark.parametrize("service", [Worker, Server])
@pytest.mark.parametrize("cause", ["Authentication failed", "invalid username-password"])
def test_a_service_logs_a_wrong_password_without_showing_it(
    secured, redis_url_with, tmp_path, service, cause
):
    wrong = f"wrong-{SECRET}"
    fault = {"redis": redis_url_with(wrong)} if "username" in cause else {"kafka_password": wrong}
    process = service(secured(**fault), tmp_path)
    process.launch()
    try:
        wait_for(lambda: cause in process.output())
    finally:
        process.kill()
    assert SECRET not in process.output()
    assert "Traceback" not in process.output()
