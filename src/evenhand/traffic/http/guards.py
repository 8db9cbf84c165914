"""Refuse a request that is not allowed, too large or too slow, before it can hold anything up."""

import asyncio
import hmac
import ipaddress
from typing import Any

from fastapi import HTTPException, Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_BODY, _LARGEST_HEAD = 1 << 21, 1 << 16
SLOWEST_SECONDS = 3.0


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_access(request: Request, token: str | None) -> None:
    """Without a token, a page in a local browser must not get in, by our address or by a name of its own."""
    headers = request.headers
    if token is not None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), token.encode()):
            raise HTTPException(401, "Send the token as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
        return
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not (name == "127.0.0.1" or is_loopback(name)) or (origin is not None and origin.partition("://")[2] != host):
        raise HTTPException(403, "Without a token, only programs on this machine are served.")


async def body_of(request: Request) -> bytes:
    too_large = f"A request may have {LARGEST_BODY:,} bytes.", {"Connection": "close"}
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise HTTPException(413, *too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(SLOWEST_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > LARGEST_BODY:
                    raise HTTPException(413, *too_large)
    except TimeoutError:
        raise HTTPException(
            408, f"A request must arrive in {SLOWEST_SECONDS:g} seconds.", {"Connection": "close"}
        ) from None
    return bytes(body)


class GuardedProtocol(HttpToolsProtocol):
    """Uvicorn would wait for ever for a request's headers, and keep any amount of them."""

    _timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._wait_for_headers(self.timeout_keep_alive)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._wait_for_headers(SLOWEST_SECONDS)

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        super().on_headers_complete()

    def data_received(self, data: Any) -> None:
        super().data_received(data)
        if self._timer is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _LARGEST_HEAD:
                self._refuse("431 Request Header Fields Too Large")

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _wait_for_headers(self, seconds: float) -> None:
        self._stop_waiting()
        self._timer = self.loop.call_later(seconds, self._refuse, "408 Request Timeout")

    def _stop_waiting(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._head_bytes = None, 0

    def _refuse(self, status: str) -> None:
        if not self.transport.is_closing():
            self.transport.write(f"HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n".encode())
            self.transport.close()
