"""The errors that users see. Each has a code for programs and a message that names the cause."""

from msgspec import Struct

_MAX_MESSAGE_LENGTH = 2000  # About a screenful: a message may quote the caller's text.


class AdpickError(Exception):
    """The command line prints the message alone; the server answers with `status`."""

    status = 400
    code = "invalid"
    fields: dict[str, str] | None = None  # What is wrong with each, by its path.

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class InvalidFields(AdpickError):
    def __init__(self, message: str, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = fields


class NotFound(AdpickError):
    status = 404
    code = "not_found"


class Conflict(AdpickError):
    """The request is well formed, but the experiment's state does not allow it."""

    status = 409
    code = "conflict"


class StaleRevision(AdpickError):
    status = 412
    code = "stale_revision"


class TooLarge(AdpickError):
    status = 413
    code = "too_large"


class Unavailable(AdpickError):
    """Kafka, Redis or the server cannot do it now. Trying again later may work."""

    status = 503
    code = "unavailable"


class Problem(Struct, gc=False, omit_defaults=True):
    code: str
    message: str
    fields: dict[str, str] | None = None


class ErrorReply(Struct, gc=False):
    error: Problem

    @classmethod
    def of(cls, error: AdpickError) -> ErrorReply:
        most = _MAX_MESSAGE_LENGTH
        fields = error.fields and {path[:most]: text[:most] for path, text in error.fields.items()}
        return cls(Problem(error.code, str(error)[:most], fields or None))
