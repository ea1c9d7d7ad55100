"""The package's exceptions."""


class Error(Exception):
    """The base of Tensorkeep's errors."""

    undecided: bool = False
    """Whether it ended a push that some shards may have. Sending that again completes it."""

    _refused: bool = False


class InvalidArgumentError(Error, ValueError):
    """The call was refused, and nothing changed. It is also a `ValueError`."""


class NotFoundError(Error):
    """There is no such version, tag or tensor."""


class StateError(Error):
    """The call does not fit the state of the job or the client, so repeating it will not help."""


class SlotTakenError(StateError):
    """A `StateError`: another push has the slot, and no shard has taken the refused one."""


class UnavailableError(Error):
    """A node could not be reached, or the call's time ran out."""


class AuthenticationError(Error):
    """A node refused the token, or its TLS certificate is not trusted."""


class RolledBackError(Error):
    """The job has returned to a checkpoint since this client connected. Connect again."""


class ResourceExhaustedError(Error):
    """A shard is short of memory or disk."""


class DataLossError(Error):
    """Stored data is damaged."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "OUT_OF_RANGE": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "FAILED_PRECONDITION": StateError,
    "ALREADY_EXISTS": StateError,
    "UNAVAILABLE": UnavailableError,
    "DEADLINE_EXCEEDED": UnavailableError,
    "CANCELLED": UnavailableError,
    "UNAUTHENTICATED": AuthenticationError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "DATA_LOSS": DataLossError,
}


def from_status(code: str, message: bytes, refused: bool) -> Error:
    """The exception for a status of the C++ library. The native module calls this."""
    text = message.decode(errors="replace")
    # A failed job and a dropped checkpoint round are ABORTED too.
    if code == "ABORTED" and "connect again" in text:
        return RolledBackError(text)
    kind = SlotTakenError if refused and code == "ALREADY_EXISTS" else _BY_CODE.get(code, Error)
    error = kind(text)
    error._refused = refused
    return error
