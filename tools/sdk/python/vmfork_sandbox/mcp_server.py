"""vmfork-mcp: serves one tenant's sandboxes by MCP, over stdio. It needs the extra `mcp`."""

import argparse
import functools
import json
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from . import __version__
from .asynchronous import AsyncClient
from .errors import SandboxError
from .records import Result

P = ParamSpec("P")
R = TypeVar("R")

# A model's context is small.
MAX_TEXT = 50_000
INSTRUCTIONS = (
    "A sandbox is a Linux VM. Forking one copies its processes, memory and files in milliseconds, "
    "so try a risky step in a fork, or take a snapshot first."
)

server = MCPServer("vmfork", instructions=INSTRUCTIONS, version=__version__)
client = functools.cache(AsyncClient)


def tool(function: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R]]:
    """The model gets to read the service's refusals."""

    @functools.wraps(function)
    async def call(*arguments: P.args, **options: P.kwargs) -> R:
        try:
            return await function(*arguments, **options)
        except SandboxError as error:
            raise ToolError(str(error)) from error

    server.add_tool(call)
    return call


def shorten(text: str) -> str:
    half, extra = MAX_TEXT // 2, len(text) - MAX_TEXT
    return text if extra <= 0 else f"{text[:half]}\n[{extra} characters left out]\n{text[-half:]}"


def describe(result: Result) -> dict[str, Any]:
    ending = {"exit_code": result.exit_code, "timed_out": result.timed_out}
    return {"stdout": shorten(result.stdout), "stderr": shorten(result.stderr), **ending}


@tool
async def list_templates() -> list[str]:
    """The names that a sandbox can be created from, snapshots included."""
    return [template.name for template in await client().templates()]


@tool
async def list_sandboxes() -> list[dict[str, str]]:
    """The sandboxes that exist."""
    found = await client().sandboxes()
    return [{"id": each.id, "template": each.template, "state": each.state} for each in found]


@tool
async def create_sandbox(template: str, ttl_seconds: float = 3600) -> str:
    """Returns the id of a new sandbox, which is destroyed after `ttl_seconds`."""
    return (await client().create(template, ttl=ttl_seconds)).id


@tool
async def run_command(sandbox: str, command: str, timeout_seconds: float = 120) -> dict[str, Any]:
    """Runs a shell command."""
    return describe(await client().sandbox(sandbox).run(command, timeout=timeout_seconds))


@tool
async def run_python(sandbox: str, code: str, timeout_seconds: float = 120) -> Any:
    """Runs Python in an interpreter that keeps its variables. Plots come back as images."""
    result = await client().sandbox(sandbox).run_python(code, timeout=timeout_seconds)
    more = {"value": result.text and shorten(result.text), "state_lost": result.state_lost}
    images = [Image(data=value.png, format="png") for value in result.values if value.png]
    return [json.dumps(describe(result) | more), *images]


@tool
async def read_file(sandbox: str, path: str) -> str:
    """Returns a text file's content."""
    return shorten((await client().sandbox(sandbox).read(path)).decode(errors="replace"))


@tool
async def write_file(sandbox: str, path: str, text: str) -> None:
    """Writes a text file, and makes any missing directories."""
    await client().sandbox(sandbox).write(path, text)


@tool
async def list_files(sandbox: str, path: str = ".") -> list[dict[str, Any]]:
    """Lists a directory."""
    entries = await client().sandbox(sandbox).list_files(path)
    return [{"name": each.name, "type": each.type, "size": each.size} for each in entries]


@tool
async def fork_sandbox(sandbox: str, count: int = 1, ttl_seconds: float = 3600) -> list[str]:
    """Copies a running sandbox, and returns the copies' ids."""
    return [each.id for each in await client().sandbox(sandbox).fork_many(count, ttl=ttl_seconds)]


@tool
async def snapshot_sandbox(sandbox: str, name: str) -> str:
    """Saves a sandbox's memory and files under a name, until that is deleted."""
    return (await client().sandbox(sandbox).snapshot(name)).name


@tool
async def roll_back(sandbox: str, snapshot: str, ttl_seconds: float = 3600) -> str:
    """Replaces a sandbox by one that is as the snapshot was. Use the new id that this returns."""
    old = client().sandbox(sandbox)
    labels = (await old.info()).labels
    new = await client().create(snapshot, ttl=ttl_seconds, labels=labels)
    await old.destroy()
    return new.id


@tool
async def delete_snapshot(name: str) -> None:
    """Deletes a snapshot. Sandboxes that were made from it live on."""
    if not (await client().template(name)).sandbox:
        raise ToolError(f"{name} is a template that was built, not a snapshot")
    await client().delete_template(name)


@tool
async def destroy_sandbox(sandbox: str) -> None:
    """Destroys a sandbox, with all its files."""
    await client().sandbox(sandbox).destroy()


def main() -> None:
    description = "Serves MCP on stdio, for $VMFORK_SANDBOX_URL and $VMFORK_SANDBOX_TOKEN."
    parser = argparse.ArgumentParser(prog="vmfork-mcp", description=description)
    parser.parse_args()
    try:
        client()
    except ValueError as error:
        parser.error(str(error))
    server.run()


if __name__ == "__main__":
    main()
