"""A client of vmfork-sandboxd: run code in a VM, fork it, and throw it away."""

from .asynchronous import AsyncClient, AsyncProcess, AsyncSandbox, AsyncSession
from .client import Client
from .errors import CommandError, SandboxError
from .python_loop import python_session
from .records import (
    Chunk,
    Command,
    Entry,
    Pool,
    Preview,
    ProcessInfo,
    PythonError,
    PythonResult,
    Result,
    SandboxInfo,
    SessionSpec,
    Template,
    Value,
)
from .sandbox import Sandbox
from .session import Process, Session

__version__ = "0.4.0"
__all__ = [
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSession",
    "Chunk",
    "Client",
    "Command",
    "CommandError",
    "Entry",
    "Pool",
    "Preview",
    "Process",
    "ProcessInfo",
    "PythonError",
    "PythonResult",
    "Result",
    "Sandbox",
    "SandboxError",
    "SandboxInfo",
    "Session",
    "SessionSpec",
    "Template",
    "Value",
    "python_session",
]
