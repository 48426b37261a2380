"""Commands that outlive a request: sessions and processes."""

import base64
import codecs
import json
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from http.client import HTTPResponse
from typing import Any, Self
from urllib.parse import quote

from .errors import SandboxError
from .records import Chunk, Result, as_base64, milliseconds
from .transport import Transport, refusal


def remove(transport: Transport, path: str) -> None:
    """What has gone already is as good as removed."""
    try:
        transport.call("DELETE", path)
    except SandboxError as error:
        if error.code != "not_found":
            raise


def talk(stdin: str | bytes, timeout: float | None) -> dict[str, Any]:
    return {"encoding": "base64", "stdin": as_base64(stdin), "timeout_ms": milliseconds(timeout)}


class Session:
    """A command that outlives requests, and goes on in forks and snapshots."""

    def __init__(self, transport: Transport, sandbox_path: str, name: str) -> None:
        self.name = name
        self._transport = transport
        self._path = f"{sandbox_path}/sessions/{quote(name, safe='')}"

    def send(
        self,
        stdin: str | bytes = b"",
        *,
        timeout: float | None = None,
        eof: bool = False,
        signal: int | None = None,
    ) -> Result:
        """Returns its output once it waits for more input, has ended, or `timeout` is up."""
        body = talk(stdin, timeout) | {"eof": eof, "signal": signal}
        return Result.from_json(self._transport.call("POST", self._path, body))

    def kill(self) -> None:
        remove(self._transport, self._path)


def json_lines(reply: HTTPResponse) -> Iterator[dict[str, Any]]:
    return (json.loads(text) for text in reply if text.endswith(b"\n"))


def read_output(lines: Iterator[dict[str, Any]]) -> Generator[Chunk, None, Result]:
    decoder = codecs.getincrementaldecoder("utf-8")
    decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
    ending = None
    for line in lines:
        if "error" in line:
            raise refusal(line, None)
        if "exit_code" in line:
            ending = Result.from_json(line)
        for name in ("stdout", "stderr"):
            if name in line:
                data = base64.b64decode(line[name])
                yield Chunk(name, data, decoders[name].decode(data))
    if not ending:
        raise SandboxError("the output was cut short", "interrupted")
    return ending


class Process:
    """Iterating gives its output as it comes. To close this leaves the process running."""

    def __init__(
        self, transport: Transport, processes: str, start: str, body: dict[str, Any]
    ) -> None:
        self._transport = transport
        self._stack = ExitStack()
        reply = self._stack.enter_context(
            transport.open("POST", start, body | {"encoding": "base64"})
        )
        lines = json_lines(reply)
        self.pid: int = next(lines)["pid"]
        # Once it has ended, with no output.
        self.result: Result | None = None
        self._path = f"{processes}/{self.pid}"
        self._output = self._read(lines)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Chunk]:
        return self._output

    def wait(self) -> Result:
        """With the output that has not been read."""
        chunks = list(self)
        if not self.result:
            raise SandboxError("the process is no longer followed", "interrupted")
        stdout, stderr = (
            b"".join(chunk.data for chunk in chunks if chunk.stream == name)
            for name in ("stdout", "stderr")
        )
        return Result(self.result.exit_code, stdout, stderr, self.result.timed_out, False)

    def send(self, data: str | bytes = b"", *, eof: bool = False) -> None:
        self._tell(stdin=as_base64(data), encoding="base64", eof=eof)

    def resize(self, rows: int, cols: int) -> None:
        self._tell(rows=rows, cols=cols)

    def kill(self, signal: int = 9) -> None:
        self._tell(signal=signal)

    def close(self) -> None:
        self._stack.close()

    def _tell(self, **body: Any) -> None:
        self._transport.call("POST", self._path, body)

    def _read(self, lines: Iterator[dict[str, Any]]) -> Iterator[Chunk]:
        with self._stack:
            self.result = yield from read_output(lines)
