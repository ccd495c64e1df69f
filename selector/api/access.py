"""Bearer tokens, and for a server without them, defences against CSRF and DNS rebinding."""

import hashlib
import re
import time
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import structlog
from msgspec import Meta, Struct
from pydantic import SecretStr

from selector.errors import AdpickError
from selector.experiments.experiment import Name
from selector.experiments.patterns import matcher
from selector.experiments.validation import convert
from selector.kafka.control_records import SERVICE
from selector.settings import Settings

Role = Literal["viewer", "client", "operator", "admin"]

SERVED_BY: dict[Role, tuple[Role, ...]] = {
    "viewer": ("viewer", "client", "operator", "admin"),  # Reading.
    "client": ("client", "admin"),  # Selects and events.
    "operator": ("operator", "admin"),  # The controls.
    "admin": ("admin",),  # Definitions, templates and deletion.
}
_REREAD_S = 0.5

log = structlog.get_logger()

_is_local = re.compile(rb"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?", re.I).fullmatch


class Unauthorized(AdpickError):
    status = 401
    code = "unauthorized"


class Forbidden(AdpickError):
    status = 403
    code = "forbidden"


class Caller(Struct, frozen=True):
    name: str
    role: Role
    experiments: str | None = None  # A pattern of names. None is all.

    @property
    def scoped(self) -> bool:
        return self.experiments is not None

    def allows(self, experiment: str) -> bool:
        return self.experiments is None or bool(matcher(self.experiments)(experiment))

    def require(self, experiment: str) -> None:
        if not self.allows(experiment):
            raise Forbidden(
                f"the token of {self.name} is for the experiments {self.experiments!r}, "
                f"and not for {experiment!r}"
            )


class _Named(Struct, forbid_unknown_fields=True):
    token: Annotated[str, Meta(pattern=r"^[!-~]+\Z")]
    role: Role
    experiments: Name | None = None


class Tokens:
    """Without a tokens file, a role whose variable is not set is open to all."""

    def __init__(self, settings: Settings) -> None:
        admin, client = _split(settings.admin_token), _split(settings.client_token)
        self._path, self._read_at = settings.tokens_file, time.monotonic()
        self._text: str | None = None
        self._fixed = {_digest(token): Caller("client", "client") for token in client}
        self._fixed |= {_digest(token): Caller("admin", "admin") for token in admin}
        self._callers = self._fixed
        self._guarded = {
            role: bool(self._path or (client if role in ("viewer", "client") else admin))
            for role in SERVED_BY
        }
        self._anyone = Caller("anonymous", "client" if self._guarded["admin"] else "admin")
        self.both_set = all(self._guarded.values())
        self._read()

    def guards(self, role: Role) -> bool:
        return self._guarded[role]

    def check(self, role: Role, authorization: bytes | None) -> Caller:
        if self._path and time.monotonic() - self._read_at > _REREAD_S:
            self._reread()
        scheme, _, token = (authorization or b"").partition(b" ")
        # Looked up by digest, so that the time taken says nothing of a token.
        caller = self._callers.get(_digest(token)) if scheme.lower() == b"bearer" else None
        if caller and caller.role in SERVED_BY[role]:
            return caller
        if not self._guarded[role]:
            return caller or self._anyone
        if caller:
            needed = " or ".join(SERVED_BY[role])
            raise Forbidden(f"this needs the {needed} token, and this one's role is {caller.role}")
        kind = "client" if role in ("viewer", "client") else "admin"
        which = "the token" if self._path else f"the {kind} token (ADPICK_{kind.upper()}_TOKEN)"
        raise Unauthorized(f"{which} is missing or wrong: send it as 'Authorization: Bearer TOKEN'")

    def scraper(self, authorization: bytes | None) -> Caller | None:
        """Whose names /metrics shows. With a tokens file, a scrape with no token gets none."""
        if authorization and self._path:
            return self.check("viewer", authorization)
        return None if self._path else self._anyone

    def _reread(self) -> None:
        self._read_at = time.monotonic()
        try:
            self._read()
        except AdpickError as error:
            log.error("the tokens stay as they were", cause=str(error))

    def _read(self) -> None:
        if self._path and (text := _read_text(self._path)) != self._text:
            self._text = text
            try:
                self._callers = self._fixed | _named_callers(text)
            except (AdpickError, tomllib.TOMLDecodeError) as error:
                raise AdpickError(f"the tokens file {self._path}: {error}") from None


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise AdpickError(f"cannot read the tokens file {path}: {error.strerror}") from None


def _named_callers(text: str) -> dict[bytes, Caller]:
    document = tomllib.loads(text)
    tables = document.pop("tokens", {})
    if (
        document
        or not isinstance(tables, dict)
        or any(type(t) is not dict for t in tables.values())
    ):
        raise AdpickError("define each token as [tokens.NAME], with `token` and `role`")
    callers: dict[bytes, Caller] = {}
    for name, table in tables.items():
        try:
            named = convert(table, _Named)
        except AdpickError as error:
            raise AdpickError(f"tokens.{name}: {error}") from None
        if name == SERVICE or not name.isprintable():
            raise AdpickError(f"a token cannot be named {name!r}")
        if other := callers.get(digest := _digest(named.token.encode())):
            raise AdpickError(f"{other.name} and {name} have the same token")
        callers[digest] = Caller(name, named.role, named.experiments)
    return callers


def refuse_other_sites(headers: Mapping[bytes, bytes]) -> None:
    """Checks Host against DNS rebinding, and Origin against cross-site request forgery.

    Browsers set both headers themselves, and send Origin with every request that is not a read.
    """
    host = headers.get(b"host", b"localhost")
    if not _is_local(host):
        raise Forbidden("without both tokens, Host must be localhost or a loopback address")
    if b"origin" in headers and headers[b"origin"] != b"http://" + host:
        raise Forbidden("without both tokens, requests from other sites' pages are refused")


def _split(tokens: SecretStr | None) -> list[bytes]:
    parts = tokens.get_secret_value().encode().split(b",") if tokens else []
    return [part.strip() for part in parts if part.strip()]


def _digest(token: bytes) -> bytes:
    return hashlib.blake2s(token).digest()
