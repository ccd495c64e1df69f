"""TLS, passwords, tokens and ACLs, against a real Kafka and a real Redis that demand them."""

import itertools
import json
import os
import subprocess
from urllib.parse import quote, urlsplit

import pytest
import trustme
from aiokafka import TopicPartition
from confluent_kafka.admin import AclBinding, AdminClient
from cryptography.hazmat.primitives import serialization

from selector.errors import AdpickError
from selector.kafka.admin import open_cluster
from selector.kafka.clients import Message
from selector.kafka.lenient import read_leniently
from selector.kafka.publisher import Publisher
from selector.kafka.topics import TopicPlan, Topics
from selector.local.adpick import ADPICK, Server, Worker
from selector.local.kafka import ApacheKafka
from selector.local.ports import HOST, free_port
from selector.local.redis import RedisServer
from selector.ops.doctor.kafka import check_kafka
from selector.settings import Settings
from selector.store.connection import connect
from tests.kafka.issuer import AUDIENCE, token_endpoint
from tests.support.programs import program
from tests.support.replicas import SERVICE, Sentinel
from tests.support.services import fresh_settings, require_apache_kafka
from tests.support.stack import running_stack
from tests.support.waiting import eventually, wait_for

pytestmark = pytest.mark.services

SECRET = "hush4711"  # Part of every password here, right or wrong.
KAFKA_PASSWORD = f"kafka-{SECRET}"
REDIS_PASSWORD = f"redis/@:{SECRET}"
LOGIN = "org.apache.kafka.common.security"
VALIDATOR = f"{LOGIN}.oauthbearer.OAuthBearerValidatorCallbackHandler"


@pytest.fixture(scope="module")
def issuer():
    with token_endpoint("ads", KAFKA_PASSWORD) as issuer:
        yield issuer


def plain_authority(folder):
    """As Kafka's own guide makes one. It has no key usage, which strict X.509 demands."""
    key, certificate = folder / "authority.key", folder / "authority.pem"
    command = [program("openssl"), "req", "-new", "-x509", "-nodes", "-subj", "/CN=ads"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return trustme.CA.from_pem(certificate.read_bytes(), key.read_bytes())


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    authority = plain_authority(folder)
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
def listeners(tmp_path_factory, pems, issuer):
    """The broker's address for each security protocol."""
    require_apache_kafka()
    addresses = {name: f"{HOST}:{free_port()}" for name in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    users = [f"--add-scram=SCRAM-SHA-{n}=[name=ads,password={KAFKA_PASSWORD}]" for n in (256, 512)]
    kafka = ApacheKafka(tmp_path_factory.mktemp("kafka"), format_args=users)
    kafka.config["listeners"] += "".join(f",{name}://{at}" for name, at in addresses.items())
    scram = f"{LOGIN}.scram.ScramLoginModule required;"
    plain = f'{LOGIN}.plain.PlainLoginModule required user_ads="{KAFKA_PASSWORD}";'
    logins = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram}
    logins["oauthbearer"] = f"{LOGIN}.oauthbearer.OAuthBearerLoginModule required;"
    kafka.env["JDK_JAVA_OPTIONS"] = (
        f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.keys_url}"
    )
    kafka.config |= {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:ANONYMOUS",
        "sasl.oauthbearer.jwks.endpoint.url": issuer.keys_url,
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.expected.issuer": issuer.url,
        "sasl.oauthbearer.clock.skew.seconds": 0,
        **{
            f"listener.name.{listener}.oauthbearer.{key}": value
            for listener in ("sasl_ssl", "sasl_plaintext")
            for key, value in {
                "sasl.server.callback.handler.class": VALIDATOR,
                "connections.max.reauth.ms": 3_600_000,  # A connection then ends with its token.
            }.items()
        },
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
        yield addresses | {"PLAINTEXT": kafka.bootstrap}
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
def secured(listeners, redis_url_with, pems, issuer):
    def settings(security="SASL_SSL", redis=None, **overrides):
        right = {
            "kafka_security": security,
            "kafka_username": "ads",
            "kafka_password": KAFKA_PASSWORD,
            "kafka_oauth_url": issuer.url,
            "kafka_oauth_extensions": "logicalCluster=lkc-1,identityPoolId=pool-1",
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


def test_events_and_controls_outlast_the_tokens_that_opened_their_connections(
    secured, issuer, tmp_path, monkeypatch
):
    monkeypatch.setattr(issuer, "life_s", 6)
    with running_stack(secured(kafka_sasl_mechanism="OAUTHBEARER"), tmp_path) as stack:
        http, ids = stack.http, itertools.count()
        http.put("/v1/experiments/home", json={"arms": ["a", "b"]}).raise_for_status()
        enough = issuer.issued + 6  # Three each for the worker and the server.

        def renewed():
            shown = {"decision_id": next(ids), "experiment": "home", "arm": "a"}
            http.post("/v1/events", json={"impressions": [shown]}).raise_for_status()
            return issuer.issued >= enough

        wait_for(renewed)
        http.post("/v1/experiments/home/pause").raise_for_status()
        sent = next(ids)
        wait_for(lambda: http.get("/v1/accounting").json()["counted"] == sent)
    assert SECRET not in stack.worker.output() + stack.server.output()


async def test_librdkafka_logs_in_with_the_same_token(secured):
    settings = secured(kafka_sasl_mechanism="OAUTHBEARER")
    partition = TopicPartition(Topics(settings).alerts, 0)
    async with Publisher(settings) as publisher:
        await publisher.send([Message(partition.topic, b"one")])
    fetched = await read_leniently(settings, {partition: 0}, 10, lambda *_: None)
    assert [record.value for record in fetched[partition]] == [b"one"]


async def test_doctor_names_a_refused_secret_and_a_refused_token(secured, issuer, monkeypatch):
    async def detail(**settings):
        [found] = await check_kafka(secured(kafka_sasl_mechanism="OAUTHBEARER", **settings))
        return found.detail

    assert "OAUTH_URL: it answered 401" in await detail(kafka_password="wrong")
    monkeypatch.setattr(issuer, "audience", "somebody-else")
    assert "accept our token" in await detail()


async def test_what_acls_deny_is_found_and_a_control_topic_beyond_repair_is_refused(
    secured, listeners
):
    settings = secured()
    topics = Topics(settings)
    async with open_cluster(settings) as cluster:
        week = {"retention.ms": "604800000"}
        await cluster.create([TopicPlan(name, 4, week) for name in (topics.control, topics.blocks)])
        rules = [
            AclBinding("TOPIC", name, pattern, "User:ads", "*", operation, permission)
            for name, pattern, operation, permission in [
                (settings.prefix, "PREFIXED", "ALL", "ALLOW"),
                (topics.blocks, "LITERAL", "WRITE", "DENY"),
                (topics.control, "LITERAL", "ALTER_CONFIGS", "DENY"),
            ]
        ]
        admin = AdminClient({"bootstrap.servers": listeners["PLAINTEXT"]})
        for created in admin.create_acls(rules).values():
            created.result()

        async def denials():
            found = await check_kafka(settings)
            return [
                each.detail for each in found if (each.check, each.status) == ("access", "fail")
            ]

        assert await eventually(denials) == [f"WRITE denied on the topic {topics.blocks}"]
        with pytest.raises(AdpickError, match=r"kept for ever.*--add-config retention\.ms=-1"):
            await cluster.create(topics.plan(4))


async def test_sentinel_and_its_primary_are_reached_over_tls(redis_url_with, pems, tmp_path):
    primary, port = urlsplit(redis_url_with()), free_port()
    directives = [
        *("port 0", f"tls-port {port}", "tls-replication yes", "tls-auth-clients no"),
        *(f"tls-{part}-file {pems['server']}" for part in ("cert", "key")),
        f"tls-ca-cert-file {pems['ca']}",
        f"sentinel auth-pass {SERVICE} {REDIS_PASSWORD}",
    ]
    url = f"rediss+sentinel://:{primary.password}@{HOST}:{port}/{SERVICE}?{primary.query}"
    with Sentinel(tmp_path / "sentinel", primary.port, *directives):
        async with connect(Settings(redis=url), 60) as redis:
            assert await redis.set("reached", 1)


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "OAUTHBEARER"])
def test_doctor_passes_secured_backends(secured, mechanism):
    kafka, redis = doctor(secured(kafka_sasl_mechanism=mechanism))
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
