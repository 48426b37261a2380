"""What requests take and replies give, and their forms in JSON."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from .errors import CommandError

# A script for /bin/sh, or a program and its arguments.
Command = str | Sequence[str]


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds * 1000)


def as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def as_base64(data: str | bytes) -> str:
    return base64.b64encode(as_bytes(data)).decode()


@dataclass(frozen=True)
class Pool:
    """How many VMs. Paused ones use no CPU, and take a little longer to lease."""

    running: int = 0
    paused: int = 0

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(data["running"], data["paused"])


@dataclass(frozen=True)
class SessionSpec:
    """A session that a template starts. It has worked through `stdin` before the snapshot."""

    name: str
    command: Command
    stdin: str | None = None


@dataclass(frozen=True)
class Template:
    id: str
    name: str
    created: datetime
    cpus: int
    memory: int
    pool: Pool
    ready: Pool
    # Why the pool could not be refilled.
    error: str | None
    # The id of the sandbox that it is a snapshot of.
    sandbox: str | None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        plain = {key: data[key] for key in ("id", "name", "cpus", "memory", "error", "sandbox")}
        return cls(
            created=datetime.fromisoformat(data["created"]),
            pool=Pool.from_json(data["pool"]),
            ready=Pool.from_json(data["ready"]),
            **plain,
        )


@dataclass(frozen=True)
class SandboxInfo:
    id: str
    template: str
    parent: str | None
    state: Literal["running", "paused", "hibernated", "stopped", "failed"]
    from_pool: bool
    labels: dict[str, str]
    memory: int
    created: datetime
    expires: datetime
    # If its clock is stopped, what is left of its lease.
    paused_ttl: float | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        plain = ("id", "template", "parent", "state", "from_pool", "labels", "memory")
        return cls(
            created=datetime.fromisoformat(data["created"]),
            expires=datetime.fromisoformat(data["expires"]),
            paused_ttl=left / 1000 if (left := data.get("paused_ttl_ms")) else None,
            **{key: data[key] for key in plain},
        )


@dataclass(frozen=True)
class Preview:
    url: str
    token: str
    expires: datetime


@dataclass(frozen=True)
class Result:
    # None for a session that goes on.
    exit_code: int | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    # Output was lost: past 8 MiB of either kind, or by a session that nobody read.
    truncated: bool

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def check(self) -> Self:
        """Raises CommandError if it failed or timed out."""
        if self.exit_code or self.timed_out:
            raise CommandError(self)
        return self

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        stdout, stderr = (base64.b64decode(data.get(name, "")) for name in ("stdout", "stderr"))
        return cls(data["exit_code"], stdout, stderr, data["timed_out"], data["truncated"])


@dataclass(frozen=True)
class Chunk:
    """A piece of output. Its `text` never ends in the middle of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str


@dataclass(frozen=True)
class Entry:
    name: str
    path: str
    type: Literal["file", "directory", "link", "other"]
    size: int
    mode: int
    owner: str
    group: str
    modified: datetime
    # The text of a symbolic link.
    link: str | None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        plain = ("name", "path", "type", "size", "mode", "owner", "group", "link")
        modified = datetime.fromisoformat(data["modified"])
        return cls(modified=modified, **{key: data[key] for key in plain})


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    tty: bool
    command: list[str]


@dataclass(frozen=True)
class Value:
    """What Python code displayed, or its last expression's value."""

    is_main: bool
    # By the names in PythonLine of openapi.yaml, such as "html".
    forms: dict[str, Any]

    @property
    def text(self) -> str | None:
        return self.forms.get("text")

    @property
    def png(self) -> bytes | None:
        return base64.b64decode(self.forms["png"]) if "png" in self.forms else None


@dataclass(frozen=True)
class PythonError:
    name: str
    value: str
    traceback: str


@dataclass(frozen=True)
class PythonResult(Result):
    """An exception's traceback is also at the end of `stderr`. Values need ipykernel."""

    values: tuple[Value, ...] = ()
    error: PythonError | None = None
    # The interpreter has been replaced, and has only what its template's preamble makes.
    state_lost: bool = False

    @property
    def text(self) -> str | None:
        """Of the last expression's value."""
        return next((value.text for value in self.values if value.is_main), None)
