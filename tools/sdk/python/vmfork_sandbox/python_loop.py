"""Python as a session, as a template has it that the SDK of release 0.3.0 built."""

import json
import signal
import threading
import uuid
import weakref
from dataclasses import dataclass

from .errors import SandboxError
from .records import PythonResult, SessionSpec
from .session import Session

NAME = "python"
FAILED = b"\0vmfork: failed\0"
# For interrupted code to unwind.
INTERRUPT_S = 10

# It reads pieces of code as lines of JSON. The code's own stdin is empty, and SIGINT reaches it
# only while it runs.
DRIVER = f"""
import json, os, signal, sys, traceback
requests = os.fdopen(os.dup(0))
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
main = sys.modules["__main__"] = type(sys)("__main__")
exec(compile(sys.argv.pop(), "<preload>", "exec"), vars(main))
signal.signal(signal.SIGINT, signal.SIG_IGN)
for line in requests:
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            exec(compile(json.loads(line), "<code>", "exec"), vars(main))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            traceback.print_exception(type(error), error, error.__traceback__.tb_next)
            os.write(2, {FAILED!r})
"""


@dataclass(frozen=True)
class PythonSession(SessionSpec):
    """create_template() starts the service's interpreter in its place."""

    preload: str = ""
    program: str = "python3"


def python_session(preload: str = "", program: str = "python3") -> SessionSpec:
    """For a template's `sessions`: starts run_python()'s interpreter, with `preload` first."""
    return PythonSession(NAME, [program, "-u", "-c", DRIVER, preload], None, preload, program)


class Turn:
    """A session has one client at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()


turns: weakref.WeakValueDictionary[str, Turn] = weakref.WeakValueDictionary()
turns_lock = threading.Lock()


def run_in_session(
    session: Session, sandbox: str, code: str, timeout: float | None
) -> PythonResult:
    """What comes before a mark is left over from a call whose client went away."""
    mark = uuid.uuid4().hex.encode()
    marking = f"[__import__('os').write(fd, {mark!r}) for fd in (1, 2)]"
    with turns_lock:
        turn = turns.setdefault(sandbox, Turn())
    with turn.lock:
        results = [session.send(f"{json.dumps(marking)}\n{json.dumps(code)}\n", timeout=timeout)]
        if results[0].timed_out:
            results.append(session.send(signal=signal.SIGINT, timeout=INTERRUPT_S))
        if results[-1].timed_out:
            session.kill()

    _, found, stdout = b"".join(each.stdout_bytes for each in results).partition(mark)
    stderr = b"".join(each.stderr_bytes for each in results).partition(mark)[2]
    timed_out, truncated, last = (
        results[0].timed_out,
        any(r.truncated for r in results),
        results[-1],
    )
    if not (found or timed_out or last.exit_code is not None):
        raise SandboxError("another client has taken the interpreter's output", "conflict")
    status = int(timed_out or FAILED in stderr) if last.exit_code is None else last.exit_code
    is_lost = last.timed_out or last.exit_code is not None
    stderr = stderr.replace(FAILED, b"")
    return PythonResult(status, stdout, stderr, timed_out, truncated, state_lost=is_lost)
