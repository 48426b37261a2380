"""A client of vmfork-sandboxd: run code in a VM, fork it, and throw it away."""

from .client import Client
from .errors import CommandError, SandboxError
from .interpreter import python_session
from .records import (
    Chunk,
    Command,
    Pool,
    Preview,
    Result,
    SandboxInfo,
    SessionSpec,
    Template,
)
from .sandbox import Sandbox, Session

__version__ = "0.4.0"
__all__ = [
    "Chunk",
    "Client",
    "Command",
    "CommandError",
    "Pool",
    "Preview",
    "Result",
    "Sandbox",
    "SandboxError",
    "SandboxInfo",
    "Session",
    "SessionSpec",
    "Template",
    "python_session",
]
