"""A Python interpreter as a session, whose variables last from one piece of code to the next."""

import dataclasses
import json

from .records import Result, SessionSpec

NAME = "python"
FAILED = b"\0vmfork: failed\0"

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


def python_session(preload: str = "", program: str = "python3") -> SessionSpec:
    """The session of Sandbox.run_python(), for a template to start. It runs `preload` first."""
    return SessionSpec(NAME, [program, "-u", "-c", DRIVER, preload])


def request(code: str) -> str:
    return json.dumps(code) + "\n"


def outcome(result: Result) -> Result:
    """With the status that the code would have had as a script."""
    status = int(FAILED in result.stderr_bytes) if result.exit_code is None else result.exit_code
    stderr = result.stderr_bytes.replace(FAILED, b"")
    return dataclasses.replace(result, exit_code=status, stderr_bytes=stderr)
