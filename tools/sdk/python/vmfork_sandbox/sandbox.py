"""One sandbox. Times are in seconds. A call on files has the rights of `user`, or the sandbox's."""

import shutil
import tempfile
from collections.abc import Generator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self
from urllib.parse import quote, urlencode

from . import interpreter, python_loop, trees
from .errors import SandboxError
from .records import (
    Chunk,
    Command,
    Entry,
    Pool,
    Preview,
    ProcessInfo,
    PythonResult,
    Result,
    SandboxInfo,
    Template,
    milliseconds,
)
from .session import Process, Session, json_lines, read_output, remove, talk
from .transport import Transport

Network = Literal["nat", "restricted"]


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
        with self._transport.open(
            "POST", f"{self._path}/exec", body | talk(stdin, timeout)
        ) as reply:
            ending = yield from read_output(json_lines(reply))
        yield ending

    def run_python(
        self,
        code: str,
        *,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        on_output: interpreter.OnOutput | None = None,
    ) -> PythonResult:
        """Runs code in an interpreter that lasts, and that forks inherit with all its variables.

        That is the template's, or else a new python3. An exception is status 1. At `timeout` the
        code gets KeyboardInterrupt, and if it goes on the interpreter is replaced.
        """

        def in_service(start: bool) -> PythonResult:
            body = {"code": code, "env": env, "timeout_ms": milliseconds(timeout), "start": start}
            with self._transport.open("POST", f"{self._path}/python", body) as reply:
                lines = json_lines(reply)
                result = interpreter.gather(lines, on_output)
                list(lines)
            return result

        session = self.session(python_loop.NAME)
        in_session = partial(python_loop.run_in_session, session, self.id, code, timeout)
        for way in (partial(in_service, False), in_session):
            try:
                return way()
            except SandboxError as error:
                if error.code != "not_found":
                    raise
        return in_service(True)

    def interrupt(self) -> bool:
        """Raises KeyboardInterrupt in the Python code that runs. Returns whether any did."""
        return bool(self._post("python/interrupt", None)["was_running"])

    def spawn(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        user: str | None = None,
        tty: bool = False,
        rows: int = 24,
        cols: int = 80,
        timeout: float | None = None,
    ) -> Process:
        """Starts a process that takes input as it runs, with `tty` on a terminal."""
        body = {"command": command, "env": env, "workdir": workdir, "user": user, "stdin": True}
        more = {"tty": tty, "rows": rows, "cols": cols, "timeout_ms": milliseconds(timeout)}
        path = f"{self._path}/processes"
        return Process(self._transport, path, path, body | more)

    def process(self, pid: int) -> Process:
        """Follows one that spawn() started, from now on."""
        path = f"{self._path}/processes"
        return Process(self._transport, path, f"{path}/{pid}/follow", {})

    def processes(self) -> Sequence[ProcessInfo]:
        reply = self._transport.call("GET", f"{self._path}/processes")
        return [
            ProcessInfo(each["pid"], each["tty"], each["command"]) for each in reply["processes"]
        ]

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

    def read(self, path: str, *, user: str | None = None) -> bytes:
        with self._transport.open("GET", self._file("files", path, user)) as reply:
            return reply.read()

    def download(self, path: str, file: BinaryIO, *, user: str | None = None) -> None:
        with self._transport.open("GET", self._file("files", path, user)) as reply:
            shutil.copyfileobj(reply, file)

    def write(
        self,
        path: str,
        data: str | bytes | BinaryIO,
        *,
        mode: int | None = None,
        user: str | None = None,
    ) -> None:
        """As open(path, "w") would, once all of `data` has arrived. Makes missing directories."""
        content = data.encode() if isinstance(data, str) else data
        octal = None if mode is None else f"{mode:o}"
        self._transport.call("PUT", self._file("files", path, user, mode=octal), content)

    def stat(self, path: str, *, user: str | None = None) -> Entry:
        return Entry.from_json(self._transport.call("GET", self._file("files/stat", path, user)))

    def list_files(
        self, path: str = ".", *, depth: int = 1, user: str | None = None
    ) -> list[Entry]:
        """A `depth` of 0 is any."""
        reply = self._transport.call("GET", self._file("files/list", path, user, depth=str(depth)))
        return [Entry.from_json(each) for each in reply["entries"]]

    def move(self, path: str, to: str, *, user: str | None = None) -> Entry:
        target = self._file("files/move", path, user, to=to)
        return Entry.from_json(self._transport.call("POST", target))

    def remove(self, path: str, *, user: str | None = None) -> None:
        """With all that is below it. It need not exist."""
        self._transport.call("DELETE", self._file("files", path, user))

    def upload_tree(self, local: str | Path, path: str, *, user: str | None = None) -> None:
        """Adds what the local directory has to the directory `path`."""
        with tempfile.TemporaryFile() as archive:
            trees.pack(Path(local), archive)
            archive.seek(0)
            self._transport.call("PUT", self._file("tree", path, user), archive)

    def download_tree(self, path: str, local: str | Path, *, user: str | None = None) -> None:
        with self._transport.open("GET", self._file("tree", path, user)) as reply:
            trees.unpack(reply, Path(local))
            reply.read()

    def set_network(
        self, network: Network | None = None, *, allow: Sequence[str] | None = None
    ) -> None:
        """With `allow`, it reaches only those names and public addresses."""
        self._transport.call("PUT", f"{self._path}/network", {"network": network, "allow": allow})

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

    def pause(self) -> SandboxInfo:
        """Hibernates it, and stops its lease's clock until it is next used or woken."""
        return self._change("pause")

    def wake(self) -> SandboxInfo:
        return self._change("wake")

    def destroy(self) -> None:
        remove(self._transport, self._path)

    def _file(self, route: str, path: str, user: str | None, **more: str | None) -> str:
        query = {key: text for key, text in {"path": path, "user": user, **more}.items() if text}
        return f"{self._path}/{route}?{urlencode(query, quote_via=quote)}"

    def _change(self, route: str, body: dict[str, Any] | None = None) -> SandboxInfo:
        return SandboxInfo.from_json(self._post(route, body, repeatable=True))

    def _post(self, route: str, body: dict[str, Any] | None, **options: bool) -> Any:
        return self._transport.call("POST", f"{self._path}/{route}", body, **options)
