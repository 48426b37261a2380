"""What the SDK raises."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .records import Result


class SandboxError(Exception):
    """A refusal, with the service's `code`. Its `status` is None if no reply came."""

    def __init__(self, message: str, code: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status

    @property
    def retryable(self) -> bool:
        """Whether it may pass. A request that was `interrupted` may have taken effect."""
        return self.code in ("busy", "unavailable", "interrupted", "host_full")


class CommandError(Exception):
    """A command did not succeed."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        ending = "timed out" if result.timed_out else f"exited with status {result.exit_code}"
        return f"the command {ending}\n{result.stderr[-2000:]}".rstrip()
