"""The service as one tenant sees it. Times are in seconds."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

from .python_loop import PythonSession
from .records import Command, Pool, SandboxInfo, SessionSpec, Template, as_base64, milliseconds
from .sandbox import Network, Sandbox
from .session import remove
from .transport import Transport

# By their paths. A Path is a local file to be read.
Files = Mapping[str, str | bytes | Path]


def setting(given: str | None, name: str) -> str:
    variable = f"VMFORK_SANDBOX_{name.upper()}"
    if value := (given or os.environ.get(variable, "")).strip():
        return value
    raise ValueError(f"give Client() a {name}, or set {variable}")


def describe_files(files: Files | None) -> list[dict[str, Any]]:
    return [
        {
            "path": path,
            "encoding": "base64",
            "content": as_base64(data.read_bytes() if isinstance(data, Path) else data),
            "executable": isinstance(data, Path) and bool(data.stat().st_mode & 0o100),
        }
        for path, data in sorted((files or {}).items())
    ]


def template_path(template: str | Template) -> str:
    name = template if isinstance(template, str) else template.name
    return f"/v1/templates/{quote(name, safe='')}"


class Client:
    """Threads may share one.

    `url` is an http or https URL or the path of a socket, and by default $VMFORK_SANDBOX_URL.
    `token` is by default $VMFORK_SANDBOX_TOKEN. `timeout` bounds each wait for the service. A
    failure that may pass is retried for `retry_for`, unless that could run a command twice.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float | None = None,
        retry_for: float = 30,
    ) -> None:
        self._transport = Transport(
            setting(url, "url"), setting(token, "token"), timeout, retry_for
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its idle connections. Sandboxes last until their leases end."""
        self._transport.close()

    def create(
        self,
        template: str | Template,
        *,
        ttl: float | None = None,
        idle_timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        network: Network | None = None,
        allow: Sequence[str] | None = None,
        at_end: Literal["destroy", "pause"] | None = None,
    ) -> Sandbox:
        """It is destroyed after `ttl`, by default 10 minutes, unless it is renewed.

        With `allow`, it reaches only those names and public addresses.
        """
        body = {
            "template": template if isinstance(template, str) else template.name,
            "ttl_ms": milliseconds(ttl),
            "idle_timeout_ms": milliseconds(idle_timeout),
            "env": env,
            "labels": labels,
            "network": network,
            "allow": allow,
            "at_end": at_end,
        }
        return self.sandbox(self._transport.call("POST", "/v1/sandboxes", body, keyed=True)["id"])

    def sandbox(self, id: str) -> Sandbox:
        return Sandbox(self._transport, id)

    def sandboxes(self, *, labels: Mapping[str, str] | None = None) -> list[SandboxInfo]:
        """Those that have all of `labels`."""
        query = f"?labels={quote(json.dumps(dict(labels)))}" if labels else ""
        reply = self._transport.call("GET", f"/v1/sandboxes{query}")
        return [SandboxInfo.from_json(each) for each in reply["sandboxes"]]

    def create_template(
        self,
        name: str | None = None,
        *,
        image: str | None = None,
        rootfs: str | Path | None = None,
        dockerfile: str | Path | None = None,
        context: Files | Path | None = None,
        build_args: Mapping[str, str] | None = None,
        files: Files | None = None,
        setup: str | Sequence[Command] | None = None,
        start: Command | None = None,
        sessions: Sequence[SessionSpec] | None = None,
        ready: Command | None = None,
        env: Mapping[str, str] | None = None,
        workdir: str | None = None,
        user: str | None = None,
        cpus: int | None = None,
        memory: int | str | None = None,
        disk_size: int | str | None = None,
        network: Literal["nat", "none"] | None = None,
        pool: int | Pool | None = None,
        timeout: float | None = None,
        rebuild: bool = False,
    ) -> Template:
        """Builds it, unless the same has been built. docs/sandboxes.md explains the fields.

        `rootfs` is on the service's host. `dockerfile` is its text or a local Path. A `context`
        that is a Path is a local directory, of which every file is sent.
        """
        if isinstance(context, Path):
            if not context.is_dir():
                raise NotADirectoryError(f"the context {context} is not a directory")
            found = (path for path in context.rglob("*") if path.is_file())
            context = {path.relative_to(context).as_posix(): path for path in found}
        python = next((each for each in sessions or () if isinstance(each, PythonSession)), None)
        body = {
            "name": name,
            "image": image,
            "rootfs": rootfs and str(rootfs),
            "dockerfile": dockerfile.read_text("utf-8")
            if isinstance(dockerfile, Path)
            else dockerfile,
            "context": describe_files(context) or None,
            "build_args": build_args,
            "files": describe_files(files),
            "setup": setup,
            "start": start,
            "python": python and {"preamble": python.preload, "program": python.program},
            "sessions": [each for each in sessions or () if each is not python],
            "ready": ready,
            "env": env,
            "workdir": workdir,
            "user": user,
            "cpus": cpus,
            "memory": memory,
            "disk_size": disk_size,
            "network": network,
            "pool": pool,
            "timeout_ms": milliseconds(timeout),
            "rebuild": rebuild,
        }
        return Template.from_json(
            self._transport.call("POST", "/v1/templates", body, repeatable=True)
        )

    def template(self, name: str) -> Template:
        return Template.from_json(self._transport.call("GET", template_path(name)))

    def templates(self) -> list[Template]:
        reply = self._transport.call("GET", "/v1/templates")
        return [Template.from_json(each) for each in reply["templates"]]

    def set_pool(self, template: str | Template, pool: int | Pool) -> Template:
        reply = self._transport.call("PATCH", template_path(template), {"pool": pool})
        return Template.from_json(reply)

    def delete_template(self, template: str | Template) -> None:
        """Its sandboxes live on."""
        remove(self._transport, template_path(template))
