"""HTTP to the service: connections that are kept, and requests repeated where that is safe."""

import dataclasses
import json
import select
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from .errors import SandboxError

CONNECT_TIMEOUT_S = 30
# Well short of the service's --client-timeout, lest it close one just as it is used.
KEEP_IDLE_S = 10
BLOCK_SIZE = 1 << 16

Idle = list[tuple[HTTPConnection, float]]


class Errand:
    """The calls of one thread, which another can cut short."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.socket: socket.socket | None = None

    def cancel(self) -> None:
        self.is_cancelled = True
        if current := self.socket:
            with suppress(OSError):
                current.shutdown(socket.SHUT_RDWR)


errand: ContextVar[Errand | None] = ContextVar("errand", default=None)


class UnixConnection(HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost", blocksize=BLOCK_SIZE)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self._path)


def plain(value: Any) -> Any:
    """For json.dumps(), which knows only dicts, lists and tuples."""
    if dataclasses.is_dataclass(value):
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"{value!r} cannot be sent: give text or a number")


def refusal(data: Any, status: int | None) -> SandboxError:
    return SandboxError(data["error"]["message"], data["error"]["code"], status)


def read_refusal(response: HTTPResponse) -> SandboxError:
    text = response.read()
    try:
        return refusal(json.loads(text), response.status)
    except (ValueError, KeyError, TypeError):
        # A proxy in front of the service, which may have passed the request on.
        code = "interrupted" if response.status in (502, 503) else "internal"
        return SandboxError(f"status {response.status}: {text[:200]!r}", code, response.status)


def close_all(idle: Idle) -> None:
    while idle:
        idle.pop()[0].close()


def is_closed(connection: HTTPConnection) -> bool:
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(0))


class Transport:
    def __init__(self, url: str, token: str, timeout: float | None, retry_for: float) -> None:
        parts = urlsplit(url if "/" in url else f"http://{url}")
        if parts.scheme not in ("http", "https", "unix", ""):
            raise ValueError(f"{url!r} is neither an http or https URL nor the path of a socket")
        self._url = parts
        self._prefix = parts.path.rstrip("/") if parts.scheme.startswith("http") else ""
        self._name = url
        self._token = token
        self._timeout = timeout
        self._retry_for = retry_for
        self._idle: Idle = []
        self._lock = threading.Lock()
        weakref.finalize(self, close_all, self._idle)

    def close(self) -> None:
        with self._lock:
            close_all(self._idle)

    def call(self, method: str, path: str, body: Any = None, **options: bool) -> Any:
        """Returns the reply's JSON."""
        with self.open(method, path, body, **options) as response:
            return json.loads(response.read() or "null")

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        repeatable: bool = False,
        keyed: bool = False,
    ) -> Iterator[HTTPResponse]:
        """A dict is sent as JSON. A request that is `keyed` takes effect once however it goes."""
        headers = {"Authorization": f"Bearer {self._token}"}
        if keyed:
            headers["Idempotency-Key"] = uuid.uuid4().hex
        if isinstance(body, dict):
            headers["Content-Type"] = "application/json"
            given = {key: value for key, value in body.items() if value is not None}
            body = json.dumps(given, default=plain).encode()
        repeatable = repeatable or keyed or method != "POST"

        connection, response = self._persist(method, self._prefix + path, body, headers, repeatable)
        try:
            with self._talking():
                yield response
        except BaseException:
            response.close()
            connection.close()
            raise
        self._put_away(connection, response)

    def _persist(
        self,
        method: str,
        path: str,
        body: bytes | BinaryIO | None,
        headers: dict[str, str],
        repeatable: bool,
    ) -> tuple[HTTPConnection, HTTPResponse]:
        file = None if body is None or isinstance(body, bytes) else body
        start = file.tell() if file and file.seekable() else None
        end, pause = None, 0.02
        while True:
            try:
                return self._send(method, path, body, headers)
            except SandboxError as error:
                end = end or time.monotonic() + self._retry_for
                is_safe = error.retryable and (repeatable or error.code != "interrupted")
                if not is_safe or time.monotonic() >= end or (file and start is None):
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 1)
            if file and start is not None:
                file.seek(start)

    def _send(
        self, method: str, path: str, body: bytes | BinaryIO | None, headers: dict[str, str]
    ) -> tuple[HTTPConnection, HTTPResponse]:
        connection = self._take_idle() or self._connect()
        try:
            if current := errand.get():
                current.socket = connection.sock
                if current.is_cancelled:
                    raise SandboxError("the call was cancelled", "cancelled")
            with self._talking():
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                if response.status >= 300:
                    raise read_refusal(response)
        except BaseException:
            connection.close()
            raise
        return connection, response

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise SandboxError(f"{self._name} did not answer in time", "timed_out") from error
        except (ConnectionError, HTTPException) as error:
            message = f"lost the connection to {self._name}: {error!r}"
            raise SandboxError(message, "interrupted") from error

    def _connect(self) -> HTTPConnection:
        connection: HTTPConnection
        if self._url.scheme.startswith("http"):
            kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
            connection = kind(self._url.netloc, timeout=CONNECT_TIMEOUT_S, blocksize=BLOCK_SIZE)
        else:
            connection = UnixConnection(self._name.removeprefix("unix:"))
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            may_return = isinstance(error, ConnectionError | FileNotFoundError | TimeoutError)
            code = "unavailable" if may_return else "unreachable"
            raise SandboxError(f"cannot reach {self._name}: {error}", code) from error
        connection.sock.settimeout(self._timeout)
        return connection

    def _take_idle(self) -> HTTPConnection | None:
        with self._lock:
            while self._idle:
                connection, since = self._idle.pop()
                if time.monotonic() - since < KEEP_IDLE_S and not is_closed(connection):
                    return connection
                connection.close()
        return None

    def _put_away(self, connection: HTTPConnection, response: HTTPResponse) -> None:
        if current := errand.get():
            current.socket = None
        if response.isclosed() and connection.sock:
            with self._lock:
                self._idle.append((connection, time.monotonic()))
        else:
            response.close()
            connection.close()
