"""HTTP with JSON, spoken directly: http.client would take longer than the call that it makes."""

import json
import re
import socket
from typing import Any

from vmm import DEADLINE_S, BenchError

CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)


class HttpClient:
    def __init__(self, server: str, connection: socket.socket, headers: str = "") -> None:
        connection.settimeout(DEADLINE_S)
        self._server = server
        self._connection = connection
        self._headers = headers
        self._received = b""
        self._request = ""

    def call(self, method: str, path: str, **body: object) -> Any:
        self.send(method, path, **body)
        return self.await_reply()

    def send(self, method: str, path: str, **body: object) -> None:
        self._send(f"{method} {path}", "", json.dumps(body).encode() if body else b"")

    def stream(self, path: str, headers: str, body: bytes) -> bytes:
        """Returns the whole of a chunked reply, as it came."""
        self._send(f"POST {path}", headers, body)
        while not self._received.endswith(b"\r\n0\r\n\r\n"):
            self._receive()
        reply, self._received = self._received, b""
        return reply

    def _send(self, request: str, headers: str, body: bytes) -> None:
        self._request = request
        head = f"{request} HTTP/1.1\r\n{self._headers}{headers}Content-Length: {len(body)}\r\n\r\n"
        self._connection.sendall(head.encode() + body)

    def await_reply(self) -> Any:
        while b"\r\n\r\n" not in self._received:
            self._receive()
        head, self._received = self._received.split(b"\r\n\r\n", 1)
        length = int(match[1]) if (match := CONTENT_LENGTH.search(head)) else 0
        while len(self._received) < length:
            self._receive()
        body, self._received = self._received[:length], self._received[length:]
        if not head.startswith(b"HTTP/1.1 2"):
            raise BenchError(f"{self._server} refused {self._request}: {body.decode()}")
        return body and json.loads(body)

    def _receive(self) -> None:
        try:
            data = self._connection.recv(4096)
        except OSError as error:
            raise BenchError(f"{self._server} did not answer {self._request}: {error}") from error
        if not data:
            raise BenchError(f"{self._server} exited before it answered {self._request}")
        self._received += data
