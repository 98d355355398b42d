"""Who may call the server: whoever has its token or, if it has none, programs on this machine."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from tensorwright._base.errors import InputError
from tensorwright.serving._options import TOKEN_VARIABLE, Options
from tensorwright.serving._status import Status, StatusError


def check_exposure(address: str, options: Options) -> None:
    """Refuse to listen beyond loopback without a token, unless that was asked for."""
    if not (options.token or options.no_token or _is_loopback(address)):
        raise InputError(
            f"Anyone who can reach {options.host} could use the server, since it has no token. "
            f"Set {TOKEN_VARIABLE} or give --token-file. If something else guards the server, "
            "give --no-token, which is no_token=True in Python."
        )


def authorize(token: str | None, credentials: str, origin: str | None, *, is_public: bool) -> None:
    """Refuse a request by its `authorization` and `origin` headers."""
    if token is None:
        _check_origin(origin)
    elif not is_public:
        _check_token(token, credentials)


def _check_token(token: str, credentials: str) -> None:
    scheme, _, given = credentials.partition(" ")
    is_right = hmac.compare_digest(given.strip().encode(), token.encode())
    if not (is_right and scheme.lower() == "bearer"):
        problem = "The token is wrong" if credentials else "This server needs a token"
        raise StatusError(Status.UNAUTHENTICATED, f"{problem}: send 'authorization: Bearer TOKEN'.")


def _check_origin(origin: str | None) -> None:
    """Any page that the user opens can make their browser call loopback. The browser names it."""
    if origin is None:
        return
    try:
        host = urlsplit(origin).hostname or ""
    except ValueError:
        host = ""
    if not (host.rpartition(".")[2] == "localhost" or _is_loopback(host)):
        raise StatusError(
            Status.PERMISSION_DENIED,
            f"A server with no token does not answer pages of {origin!r:.80}. "
            f"Start it with {TOKEN_VARIABLE} set, and send that token.",
        )


def _is_loopback(address: str) -> bool:
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback
