"""One sandbox, and its sessions. Times are in seconds."""

import base64
import codecs
import json
import shutil
import signal
from collections.abc import Generator, Mapping
from datetime import datetime
from typing import Any, BinaryIO, Self
from urllib.parse import quote, urlencode

from . import interpreter
from .errors import SandboxError
from .records import (
    Chunk,
    Command,
    Pool,
    Preview,
    Result,
    SandboxInfo,
    Template,
    as_base64,
    milliseconds,
)
from .transport import Transport, refusal

# For interrupted Python code to unwind.
INTERRUPT_S = 10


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


class Sandbox:
    """As a context manager, it is destroyed at the end of the block."""

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._transport = transport
        self._path = f"/v1/sandboxes/{quote(id, safe='')}"

    def __repr__(self) -> str:
        return f"<Sandbox {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def info(self) -> SandboxInfo:
        return SandboxInfo.from_json(self._transport.call("GET", self._path))

    def run(
        self,
        command: Command,
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """A command that fails is no error: see Result.check(). At `timeout` it is killed."""
        body = {"command": command, "env": env, "workdir": workdir, "user": user}
        return Result.from_json(self._post("exec", body | talk(stdin, timeout)))

    def stream(
        self,
        command: Command,
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> Generator[Chunk | Result, None, None]:
        """Yields output as it comes, then a Result without any. Closing it kills the command."""
        body = {"command": command, "env": env, "workdir": workdir, "user": user, "stream": True}
        decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
        ending = None
        with self._transport.open(
            "POST", f"{self._path}/exec", body | talk(stdin, timeout)
        ) as reply:
            for line in (json.loads(text) for text in reply if text.endswith(b"\n")):
                if "error" in line:
                    raise refusal(line, None)
                if "exit_code" in line:
                    ending = Result.from_json(line)
                for name in line.keys() & decoders:
                    data = base64.b64decode(line[name])
                    yield Chunk(name, data, decoders[name].decode(data))
            if not ending:
                raise SandboxError("the output was cut short", "interrupted")
        yield ending

    def run_python(self, code: str, *, timeout: float | None = None) -> Result:
        """Runs code in an interpreter that lasts, and that forks inherit with all its variables.

        That is the template's python_session(), or else a new python3. An exception is status 1.
        At `timeout` the code gets KeyboardInterrupt, and if it goes on the interpreter is killed.
        """
        session = self.session(interpreter.NAME)
        try:
            result = session.send(interpreter.request(code), timeout=timeout)
        except SandboxError as error:
            if error.code != "not_found":
                raise
            self.start_session(session.name, interpreter.python_session().command)
            result = session.send(interpreter.request(code), timeout=timeout)

        if result.timed_out:
            rest = session.send(signal=signal.SIGINT, timeout=INTERRUPT_S)
            if rest.timed_out:
                session.kill()
            stdout = result.stdout_bytes + rest.stdout_bytes
            stderr = result.stderr_bytes + rest.stderr_bytes
            result = Result(1, stdout, stderr, True, result.truncated or rest.truncated)
        return interpreter.outcome(result)

    def start_session(
        self,
        name: str,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        user: str | None = None,
        tty: bool = False,
    ) -> Session:
        """Also the way to leave a server running."""
        body = {"command": command, "env": env, "workdir": workdir, "user": user}
        self._post("sessions", body | {"name": name, "tty": tty})
        return self.session(name)

    def session(self, name: str) -> Session:
        return Session(self._transport, self._path, name)

    def read(self, path: str) -> bytes:
        with self._transport.open("GET", self._file(path)) as reply:
            return reply.read()

    def download(self, path: str, file: BinaryIO) -> None:
        with self._transport.open("GET", self._file(path)) as reply:
            shutil.copyfileobj(reply, file)

    def write(self, path: str, data: str | bytes | BinaryIO, *, mode: int = 0o644) -> None:
        """Makes missing directories. The file is replaced once all of `data` has arrived."""
        content = data.encode() if isinstance(data, str) else data
        self._transport.call("PUT", f"{self._file(path)}&mode={mode:o}", content)

    def fork(self, *, ttl: float | None = None) -> "Sandbox":
        """A copy of its processes, memory and disk, with a lease of its own."""
        return self.fork_many(1, ttl=ttl)[0]

    def fork_many(self, count: int, *, ttl: float | None = None) -> list["Sandbox"]:
        reply = self._post("fork", {"count": count, "ttl_ms": milliseconds(ttl)}, keyed=True)
        return [Sandbox(self._transport, child) for child in reply["children"]]

    def snapshot(self, name: str | None = None, *, pool: int | Pool | None = None) -> Template:
        """Saves it, durably, as a new template."""
        return Template.from_json(self._post("snapshot", {"name": name, "pool": pool}))

    def preview(self, port: int, *, ttl: float | None = None) -> Preview:
        """A URL for one of its ports, which needs no token. By default it lasts an hour."""
        reply = self._post("previews", {"port": port, "ttl_ms": milliseconds(ttl)}, repeatable=True)
        return Preview(reply["url"], reply["token"], datetime.fromisoformat(reply["expires"]))

    def renew(self, ttl: float | None = None) -> SandboxInfo:
        """Its lease ends `ttl` from now."""
        return self._change("renew", {"ttl_ms": milliseconds(ttl)})

    def hibernate(self) -> SandboxInfo:
        """Frees its memory, until a command, a file or a preview wakes it."""
        return self._change("hibernate")

    def wake(self) -> SandboxInfo:
        return self._change("wake")

    def destroy(self) -> None:
        remove(self._transport, self._path)

    def _file(self, path: str) -> str:
        return f"{self._path}/files?{urlencode({'path': path}, quote_via=quote)}"

    def _change(self, route: str, body: dict[str, Any] | None = None) -> SandboxInfo:
        return SandboxInfo.from_json(self._post(route, body, repeatable=True))

    def _post(self, route: str, body: dict[str, Any] | None, **options: bool) -> Any:
        return self._transport.call("POST", f"{self._path}/{route}", body, **options)
