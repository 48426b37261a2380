"""Python in a sandbox, whose variables last from one piece of code to the next."""

from collections.abc import Callable, Iterable
from typing import Any

from .errors import SandboxError
from .records import Chunk, PythonError, PythonResult, Value

MAX_OUTPUT = 8 << 20

OnOutput = Callable[[Chunk], object]


def gather(lines: Iterable[dict[str, Any]], on_output: OnOutput | None) -> PythonResult:
    outputs = {"stdout": bytearray(), "stderr": bytearray()}
    values, error, truncated = [], None, False
    for line in lines:
        kind = line.pop("type")
        if kind in outputs:
            data = line["text"].encode(errors="surrogateescape")
            room = MAX_OUTPUT - len(outputs[kind])
            outputs[kind] += data[:room]
            truncated |= len(data) > room
            if on_output:
                on_output(Chunk(kind, data, data.decode(errors="replace")))
        elif kind == "result":
            values.append(Value(line.pop("is_main_result"), line))
        elif kind == "error":
            error = PythonError(line["name"], line["value"], line["traceback"])
        elif kind == "end":
            stderr = outputs["stderr"] + (
                error.traceback.encode(errors="replace") if error else b""
            )
            output = line["exit_code"], bytes(outputs["stdout"]), bytes(stderr), line["timed_out"]
            return PythonResult(*output, truncated, tuple(values), error, line["state_lost"])
    raise SandboxError("the output was cut short", "interrupted")
