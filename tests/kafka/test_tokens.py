"""When a token is renewed, and what is signed for Amazon MSK. Nothing here opens a connection."""

import base64
import os
import sys
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from selector.errors import AdpickError
from selector.kafka.clients import client_options
from selector.kafka.tokens import Token, TokenProvider, token_provider
from selector.settings import Settings

MSK = {"kafka_security": "SASL_SSL", "kafka_sasl_mechanism": "AWS_MSK_IAM"}


def test_a_token_is_renewed_early_and_kept_while_the_endpoint_is_down(monkeypatch):
    clock = SimpleNamespace(now=0, time=lambda: clock.now)
    monkeypatch.setattr("selector.kafka.tokens.time", clock)
    grants = [Token("first", 100), Token("second", 180)]

    def fetch():
        if not grants:
            raise OSError("down")
        return grants.pop(0)

    def token_at(now):
        clock.now = now
        return provider.current().value

    provider = TokenProvider(fetch, {})
    assert [*map(token_at, (0, 79, 80, 179))] == ["first", "first", "second", "second"]
    with pytest.raises(OSError, match="down"):
        token_at(180)


@pytest.fixture
def made_up_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")


@pytest.mark.usefixtures("made_up_credentials")
@pytest.mark.parametrize(
    "where",
    [
        {"kafka": "b-1.ads.x.c2.kafka.eu-west-1.amazonaws.com:9098"},
        {"kafka_aws_region": "eu-west-1"},
    ],
)
async def test_msk_gets_a_request_signed_for_the_brokers_region(where):
    options = client_options(Settings(**MSK, **where))
    token = await options["sasl_oauth_token_provider"].token()
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    key, _, region, service, _ = query["X-Amz-Credential"][0].split("/")
    assert (key, region, service) == ("MADEUP", "eu-west-1", "kafka-cluster")
    assert options["sasl_mechanism"] == "OAUTHBEARER"


@pytest.mark.usefixtures("made_up_credentials")
def test_msk_tokens_follow_rotated_credentials_within_a_minute(monkeypatch):
    clock = SimpleNamespace(now=0, time=lambda: clock.now)
    monkeypatch.setattr("selector.kafka.tokens.time", clock)
    provider = token_provider(Settings(**MSK, kafka_aws_region="us-east-2"))
    provider.current()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ROTATED")
    clock.now = 60
    assert b"ROTATED" in base64.urlsafe_b64decode(provider.current().value + "==")


@pytest.mark.usefixtures("made_up_credentials")
@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        (MSK, "ADPICK_KAFKA_AWS_REGION"),
        (MSK | {"kafka_security": "SSL"}, "SASL_SSL"),
        (MSK | {"kafka_sasl_mechanism": "OAUTHBEARER"}, "ADPICK_KAFKA_OAUTH_URL"),
    ],
)
def test_a_missing_setting_is_named(settings, missing):
    with pytest.raises(AdpickError, match=missing):
        client_options(Settings(**settings))


def test_msk_without_the_signer_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(AdpickError, match=r"adpick\[msk\]"):
        client_options(Settings(**MSK))
