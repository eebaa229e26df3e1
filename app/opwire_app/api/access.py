"""Who may do what."""

import hashlib
import hmac

from pydantic import SecretStr

from opwire_app.settings import Settings
from opwire_ops.core.errors import Unauthorized

STATIC = "/docs/static"
HEALTH = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
_PUBLIC = {"/", "/docs", "/openapi.json", *HEALTH}


class Access:
    def __init__(self, settings: Settings) -> None:
        self._write, self._read = map(_digest_of, (settings.token, settings.read_token))

    def check(self, path: str, headers: dict[bytes, bytes]) -> str | None:
        """Raises unless the request may read. Returns why it may not write, if it may not."""
        if (self._write or self._read) and not (path in _PUBLIC or path.startswith(f"{STATIC}/")):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer":
                raise Unauthorized(
                    "this server needs a token: send the header 'Authorization: Bearer <token>', "
                    "or set OPWIRE_TOKEN for the SDK and the command"
                )
            digest = _digest(token.strip())
            writes, reads = hmac.compare_digest(digest, self._write), hmac.compare_digest(digest, self._read)
            if not writes and not reads:
                raise Unauthorized("the token is not one of this server's")
            if not writes:
                return "it has the read token"
        return "it has the header Opwire-Read-Only" if b"opwire-read-only" in headers else None


def _digest_of(token: SecretStr | None) -> bytes:
    return _digest(token.get_secret_value().encode()) if token else b""


def _digest(token: bytes) -> bytes:
    """Digests have one length, so the time that comparing them takes tells nothing of a token's."""
    return hashlib.sha256(token).digest()
