"""Bearer tokens, and for a server without them, defences against CSRF and DNS rebinding."""

import hmac
import re
from collections.abc import Mapping
from typing import Literal

from pydantic import SecretStr

from selector.errors import AdpickError
from selector.settings import Settings

Role = Literal["client", "admin"]

_is_local = re.compile(rb"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?", re.I).fullmatch


class Unauthorized(AdpickError):
    status = 401
    code = "unauthorized"


class Forbidden(AdpickError):
    status = 403
    code = "forbidden"


class Tokens:
    """A role that has no token set is open to all. An admin token also serves as a client's."""

    def __init__(self, settings: Settings) -> None:
        admin, client = _split(settings.admin_token), _split(settings.client_token)
        self._accepted = {"admin": admin, "client": client + admin if client else []}
        self.both_set = bool(admin and client)

    def guards(self, role: Role) -> bool:
        return bool(self._accepted[role])

    def check(self, role: Role, authorization: bytes | None) -> None:
        accepted = self._accepted[role]
        if not accepted:
            return
        scheme, _, token = (authorization or b"").partition(b" ")
        if scheme.lower() == b"bearer":
            if _among(token, accepted):
                return
            if _among(token, self._accepted["client"]):
                raise Forbidden("changes need the admin token, and this is a client token")
        raise Unauthorized(
            f"the {role} token (ADPICK_{role.upper()}_TOKEN) is missing or wrong: "
            "send it as 'Authorization: Bearer TOKEN'"
        )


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


def _among(token: bytes, accepted: list[bytes]) -> bool:
    found = False
    for known in accepted:
        found |= hmac.compare_digest(token, known)
    return found
