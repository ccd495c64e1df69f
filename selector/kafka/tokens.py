"""Bearer tokens for SASL/OAUTHBEARER: from an OAuth 2 token endpoint, or signed for Amazon MSK."""

import asyncio
import functools
import re
import ssl
import threading
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote_plus

import msgspec
import urllib3
from aiokafka.abc import AbstractTokenProvider

from selector.errors import AdpickError
from selector.settings import Settings

_RENEW_AT = 0.8  # Share of a token's life, as in Kafka's own client.
_TIMEOUT_S = 5
# The signer says 15 minutes, but a token ends with the role's credentials, which may be sooner.
_MSK_LIFE_S = 60
_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


class Token(NamedTuple):
    value: str
    expires_at: float


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60  # RFC 6749 lets an endpoint leave it out.


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Any thread or event loop may use it. Each new connection logs in with the current token."""

    def __init__(self, fetch: Callable[[], Token], extensions: dict[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._token, self._renew_at = Token("", 0), 0.0
        self._lock = threading.Lock()

    async def token(self) -> str:
        return (await asyncio.to_thread(self.current)).value

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def current(self) -> Token:
        """Raises `OSError` if no token can be had and the last has expired."""
        # While one caller renews, the others go on with a token that is still good.
        if self._lock.acquire(timeout=0 if self._is_good() else _TIMEOUT_S):
            try:
                self._renew()
            except OSError:
                if not self._is_good():
                    raise
            finally:
                self._lock.release()
        elif not self._is_good():
            raise TimeoutError("no token came in time")
        return self._token

    def _is_good(self) -> bool:
        return time.time() < self._token.expires_at

    def _renew(self) -> None:
        if (now := time.time()) >= self._renew_at:
            self._token = self._fetch()
            self._renew_at = now + _RENEW_AT * (self._token.expires_at - now)


@functools.cache
def token_provider(settings: Settings) -> TokenProvider | None:
    """One for all of a process's clients, or None if the login takes no token."""
    if not settings.kafka_security.startswith("SASL"):
        return None
    match settings.kafka_sasl_mechanism:
        case "OAUTHBEARER":
            return TokenProvider(_client_credentials(settings), _extensions(settings))
        case "AWS_MSK_IAM":
            return TokenProvider(_msk_signer(settings), {})
    return None


def _extensions(settings: Settings) -> dict[str, str]:
    pairs = filter(None, (settings.kafka_oauth_extensions or "").split(","))
    return dict(pair.split("=", 1) for pair in pairs)


def _client_credentials(settings: Settings) -> Callable[[], Token]:
    """The grant of RFC 6749, section 4.4."""
    url, user, secret = settings.kafka_oauth_url, settings.kafka_username, settings.kafka_password
    if not (url and user and secret):
        raise AdpickError(
            "OAUTHBEARER needs ADPICK_KAFKA_OAUTH_URL, and the client's id and secret in "
            "ADPICK_KAFKA_USERNAME and ADPICK_KAFKA_PASSWORD"
        )
    login = f"{quote_plus(user)}:{quote_plus(secret.get_secret_value())}"
    form = {"grant_type": "client_credentials", "scope": settings.kafka_oauth_scope}
    request = functools.partial(
        urllib3.PoolManager(
            timeout=_TIMEOUT_S, retries=False, ssl_context=_trust(settings)
        ).request_encode_body,
        "POST",
        url,
        {name: value for name, value in form.items() if value},
        urllib3.make_headers(basic_auth=login),
        encode_multipart=False,
    )

    def fetch() -> Token:
        asked_at = time.time()
        try:
            reply = request()
            if reply.status != 200:
                raise ValueError(f"it answered {reply.status}")
            grant = msgspec.json.decode(reply.data, type=_Grant, strict=False)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise OSError(f"no token from ADPICK_KAFKA_OAUTH_URL: {error}") from None
        return Token(grant.access_token, asked_at + grant.expires_in)

    return fetch


def _trust(settings: Settings) -> ssl.SSLContext:
    """The system's authorities, and the brokers' too."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.kafka_ca_file:
        context.load_verify_locations(settings.kafka_ca_file)
    return context


def _msk_signer(settings: Settings) -> Callable[[], Token]:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]
    except ImportError:
        raise AdpickError("AWS_MSK_IAM needs AWS's signer: pip install 'adpick[msk]'") from None
    named = _MSK_HOST.search(settings.kafka)
    if not (region := settings.kafka_aws_region or (named and named[1])):
        raise AdpickError("AWS_MSK_IAM needs ADPICK_KAFKA_AWS_REGION")

    def fetch() -> Token:
        try:
            value, _ = MSKAuthTokenProvider.generate_auth_token(region)
        except Exception as error:  # With no credentials it raises AttributeError.
            raise OSError(f"no AWS credentials to sign a token with: {error}") from None
        return Token(value, time.time() + _MSK_LIFE_S)

    return fetch
