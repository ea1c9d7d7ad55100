"""What a client proves itself with, and trusts."""

import os
from dataclasses import dataclass, field

from tensorkeep._errors import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """A job's token and TLS settings, in place of all that the environment names.

    Files are read on connecting. With no arguments, calls are plain and have no token.
    """

    token: str | None = field(default=None, repr=False)
    """The token's text. No `repr` or error shows it."""
    token_file: str | os.PathLike[str] | None = None
    """The path of a file that holds the token, in place of `token`."""
    tls_ca: str | os.PathLike[str] | None = None
    """The PEM file of the CA that signed the servers' certificates. It turns TLS on."""
    tls_cert: str | os.PathLike[str] | None = None
    """With `tls_key`, this client's PEM files for mutual TLS."""
    tls_key: str | os.PathLike[str] | None = None
    tls_server_name: str | None = None
    """What the servers' certificates name, if not the hosts that are called."""

    def __post_init__(self) -> None:
        if self.token is None:
            return
        if self.token_file is not None:
            raise InvalidArgumentError("give token or token_file, not both")
        if not (isinstance(self.token, str) and self.token.isascii() and self.token.strip()):
            raise InvalidArgumentError("token must be a str of ASCII characters, and not empty")


def native_credentials(given: Credentials | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    if not isinstance(given, Credentials):  # It may be a token, so the message leaves it out.
        raise InvalidArgumentError("credentials must be a tk.Credentials, or None")
    files = (given.token_file, given.tls_ca, given.tls_cert, given.tls_key)
    paths = (os.fspath(file or "") for file in files)
    return ((given.token or "").strip(), *paths, given.tls_server_name or "")
