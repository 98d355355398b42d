"""`Address`: where a transport connects, and with which credentials."""

from dataclasses import dataclass, field

from tensorwright.serving._options import FilePath


@dataclass(frozen=True)
class Address:
    """A parsed URL, with the certificates to trust and the token to send."""

    url: str
    host: str
    port: int
    prefix: str
    secure: bool
    ca_cert: FilePath | None
    token: str | None = field(repr=False)
