"""Serves Python interpreters over HTTP on a sandbox's loopback. vmfork-sandboxd carries this text.

Run as `python3 -c TEXT PORT PREAMBLE`, it exits once an interpreter is ready, and leaves the server
behind. An interpreter is ipykernel, or where that is not installed a loop of our own. The routes
are those of E2B's code interpreter, and /interrupt. It needs Python 3.7.
"""

from __future__ import annotations

import codecs
import contextlib
import errno
import importlib.util
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Callable, Dict

Line = Dict[str, Any]

TICK_S = 0.1
# For interrupted code to unwind.
GRACE_S = 10
# For ipykernel's reply to follow its word that it is idle.
REPLY_S = 2
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
}

# Each of these runs in the interpreter, in a namespace of its own.
RESEED = """
import os, random, sys
if not os.environ.get("VMFORK_KEEP_SEED"):
    random.seed()
    numpy = sys.modules.get("numpy.random")
    if numpy:
        numpy.seed()
    for value in list(vars(sys.modules["__main__"]).values()):
        if type(value) is random.Random or numpy and type(value) is numpy.RandomState:
            value.seed()
        elif numpy and type(value) is getattr(numpy, "Generator", None):
            value.bit_generator.state = type(value.bit_generator)().state
"""
# Python acts on a SIGINT that came just before a blocking call only once that call returns.
# With a handler, SIGURG makes it return.
HEED_SIGURG = """
import signal
if not callable(signal.getsignal(signal.SIGURG)):
    signal.signal(signal.SIGURG, lambda *_: None)
"""
SET_ENVIRONMENT = """
import os, sys
for name, old in vars(sys).pop("vmfork_replaced", {}).items():
    os.environ.pop(name, None) if old is None else os.environ.update({name: old})
sys.vmfork_replaced = {name: os.environ.get(name) for name in wanted}
os.environ.update(wanted)
"""
# It reads pieces of code as lines of JSON. SIGINT reaches it only while the code runs.
LOOP = """
import json, os, signal, sys, traceback
requests, answers = os.fdopen(os.dup(0)), os.fdopen(int(sys.argv.pop()), "w", 1)
os.set_inheritable(answers.fileno(), False)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
main = sys.modules["__main__"] = type(sys)("__main__")
signal.signal(signal.SIGINT, signal.SIG_IGN)
for line in requests:
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            print(json.dumps({"type": "began"}), file=answers)
            exec(compile(json.loads(line), "<code>", "exec"), vars(main))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except BaseException as error:
        lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
        said = {"name": type(error).__name__, "value": str(error), "traceback": "".join(lines)}
        print(json.dumps({"type": "error", **said}), file=answers)
    print(json.dumps({"type": "done"}), file=answers)
"""


def text_line(stream: str, text: str) -> Line:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


class Kernel:
    """Its lines of type "began" and "done" enclose those of a piece of code.

    "done" has "is_dropped" if the interpreter gave up on the code without an error.
    """

    process: subprocess.Popen[bytes]

    def send(self, code: str, is_silent: bool) -> None:
        raise NotImplementedError

    def receive(self) -> list[Line]:
        """Waits for at most TICK_S."""
        raise NotImplementedError

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Loop(Kernel):
    def __init__(self, cwd: str) -> None:
        answers, theirs = os.pipe()
        pipe = subprocess.PIPE
        command = [sys.executable, "-u", "-c", LOOP, str(theirs)]
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, pass_fds=[theirs]
        )
        os.close(theirs)
        assert self.process.stdout and self.process.stderr
        self._answers, self._pending = os.fdopen(answers, "rb", 0), b""
        decoder = codecs.getincrementaldecoder("utf-8")
        self._outputs = {
            self.process.stdout.fileno(): ("stdout", decoder("surrogateescape")),
            self.process.stderr.fileno(): ("stderr", decoder("surrogateescape")),
        }

    def send(self, code: str, is_silent: bool) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(code).encode() + b"\n")
            self.process.stdin.flush()

    def receive(self) -> list[Line]:
        answers: list[bytes] = []
        own = self._answers.fileno()
        if own in select.select([own, *self._outputs], [], [], TICK_S)[0]:
            *answers, self._pending = (self._pending + self._answers.read(1 << 16)).split(b"\n")
        lines = [json.loads(answer) for answer in answers]
        # A pipe's worth of output was written before those answers, and so goes before them.
        for fd in select.select(list(self._outputs), [], [], 0)[0]:
            stream, decoder = self._outputs[fd]
            text = decoder.decode(os.read(fd, 1 << 20), {"type": "done"} in lines)
            if text:
                lines.insert(0, text_line(stream, text))
        return lines


class Jupyter(Kernel):
    def __init__(self, cwd: str) -> None:
        import zmq
        from jupyter_client.session import Session

        self._directory = tempfile.TemporaryDirectory(prefix="vmfork-kernel-")
        base, key = f"{self._directory.name}/kernel", os.urandom(16).hex()
        channels = ("shell", "iopub", "stdin", "control", "hb")
        settings = {f"{name}_port": number + 1 for number, name in enumerate(channels)}
        with open(f"{base}.json", "w") as file:
            json.dump({"transport": "ipc", "ip": base, "key": key, **settings}, file)
        options = ["-f", f"{base}.json", "--HistoryManager.enabled=False"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "ipykernel_launcher", *options],
            cwd=cwd,
            env={"PYDEVD_DISABLE_FILE_VALIDATION": "1", **os.environ},
        )

        self._session = Session(key=key.encode())
        context = zmq.Context.instance()
        self._shell, self._output = context.socket(zmq.DEALER), context.socket(zmq.SUB)
        self._output.rcvhwm = 0
        self._output.subscribe(b"")
        self._shell.connect(f"ipc://{base}-1")
        self._output.connect(f"ipc://{base}-2")
        # What it publishes is lost until the subscription has reached it.
        while self.process.poll() is None and not self._output.poll(100):
            self._session.send(self._shell, "kernel_info_request", {})
            while self.process.poll() is None and not self._shell.poll(100):
                pass
            self._drop_replies()

    def _drop_replies(self) -> None:
        while self._shell.poll(0):
            self._shell.recv_multipart()

    def send(self, code: str, is_silent: bool) -> None:
        self._drop_replies()
        request = {"code": code, "silent": is_silent, "allow_stdin": False, "stop_on_error": False}
        self._id = self._session.send(self._shell, "execute_request", request)["header"]["msg_id"]

    def receive(self) -> list[Line]:
        if not self._output.poll(TICK_S * 1000):
            return []
        message = self._session.recv(self._output)[1]
        kind, content = message["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != self._id:
            return []
        if kind == "execute_input":
            return [{"type": "began"}]
        if kind == "status" and content["execution_state"] == "idle":
            # ipykernel 7 may never read a request that comes while it sends a reply.
            # There is no reply if SIGINT met ipykernel's own code.
            return [{"type": "done", "is_dropped": not self._shell.poll(REPLY_S * 1000)}]
        if kind == "stream":
            return [text_line(content["name"], content["text"])]
        if kind == "error":
            traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"])) + "\n"
            said = {"name": content["ename"], "value": content["evalue"], "traceback": traceback}
            return [{"type": "error", **said}]
        if kind in ("execute_result", "display_data"):
            data = content["data"]
            line = {name: data.pop(form) for form, name in FORMATS.items() if form in data}
            is_main = kind == "execute_result"
            return [{"type": "result", "is_main_result": is_main, "extra": data, **line}]
        return []

    def close(self) -> None:
        super().close()
        self._shell.close(0)
        self._output.close(0)
        self._directory.cleanup()


def identity() -> str:
    """It is new in each fork of the guest."""
    with contextlib.suppress(OSError), open("/run/vmfork/identity") as file:
        return file.read()
    return ""


def has_failed(line: Line) -> bool:
    is_success = line.get("name") == "SystemExit" and line["value"] in ("", "0", "None")
    return line["type"] == "error" and not is_success


class Call:
    """One piece of code, and who waits for it."""

    def __init__(self, emit: Callable[[Line], None], timeout_s: float | None = None) -> None:
        self.emit = emit
        self.deadline = None if timeout_s is None else time.monotonic() + timeout_s
        self.is_interrupted = self.timed_out = False
        self.exit_code = 0

    def tick(self) -> None:
        if self.deadline is not None and time.monotonic() >= self.deadline:
            self.is_interrupted = self.timed_out = True

    def is_overdue(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline + GRACE_S


class Context:
    """An interpreter, which runs one call at a time."""

    def __init__(self, id: str, cwd: str, preamble: str) -> None:
        self.description = {"id": id, "language": "python", "cwd": cwd}
        self.lock = threading.Lock()
        self.call: Call | None = None
        # Until a call has been told so.
        self.has_lost_state = False
        self._preamble = preamble
        self._kernel: Kernel | None = None

    def prepare(self) -> None:
        """Starts the interpreter unless it runs. Raises RuntimeError if the preamble fails."""
        if self._kernel and self._kernel.process.poll() is not None:
            self._lose()
        if self._kernel:
            return
        kind = Jupyter if importlib.util.find_spec("ipykernel") else Loop
        self._kernel = kind(self.description["cwd"])
        self._identity, self._count = identity(), 0
        self._environment: dict[str, str] = {}
        lines: list[Line] = []
        call = Call(lines.append)
        self._execute(self._preamble, call, is_silent=True)
        if call.exit_code:
            self.close()
            raise RuntimeError("".join(line.get("traceback", "") for line in lines))
        self._aside(HEED_SIGURG, {})

    def close(self) -> None:
        if self._kernel:
            self._kernel.close()
        self._kernel = None

    def kill(self) -> None:
        """Any thread may call this."""
        kernel = self._kernel
        if kernel:
            kernel.process.kill()

    def run(self, code: str, environment: dict[str, str], call: Call) -> None:
        self.prepare()
        if self._identity != identity():
            self._identity = identity()
            self._aside(RESEED, {})
        if environment != self._environment:
            self._environment = environment
            self._aside(SET_ENVIRONMENT, {"wanted": environment})
        self.prepare()
        self._count += 1
        call.emit({"type": "number_of_executions", "execution_count": self._count})
        self._execute(code, call, is_silent=False)

    def _aside(self, code: str, variables: dict[str, Any]) -> None:
        if self._kernel:
            self._execute(f"exec({code!r}, {variables!r})", Call(lambda _: None), is_silent=True)

    def _lose(self) -> None:
        self.close()
        self.has_lost_state = True

    def _execute(self, code: str, call: Call, is_silent: bool) -> None:
        kernel = self._kernel
        assert kernel
        kernel.send(code, is_silent)
        has_begun = was_signalled = False
        while True:
            status = kernel.process.poll()
            lines = kernel.receive()
            for line in lines:
                call.exit_code |= has_failed(line)
                has_begun |= line["type"] == "began"
                if line["type"] == "done":
                    if was_signalled and line.get("is_dropped") and not call.exit_code:
                        call.exit_code = 1
                        call.emit(error_line("KeyboardInterrupt", ""))
                    return
                if line["type"] != "began" and (line["type"] != "error" or has_failed(line)):
                    call.emit(line)
            call.tick()
            if status is not None and not lines:
                break
            if call.is_overdue():
                kernel.process.kill()
            elif call.is_interrupted and has_begun and not was_signalled:
                was_signalled = True
                kernel.process.send_signal(signal.SIGINT)
            elif was_signalled and not lines:
                kernel.process.send_signal(signal.SIGURG)

        self._lose()
        call.exit_code = status if status >= 0 else 128 - status
        value = f"the interpreter ended with status {call.exit_code}, and its variables are lost"
        if call.exit_code:
            call.emit(error_line("InterpreterLost", value))


def error_line(name: str, value: str) -> Line:
    return {"type": "error", "name": name, "value": value, "traceback": f"{name}: {value}\n"}


class ClientCall(Call):
    """Code is interrupted once its client has gone, and then has as long as at a timeout."""

    def __init__(self, handler: Handler, timeout_s: float | None) -> None:
        super().__init__(self._write, timeout_s)
        self._handler = handler
        self.is_abandoned = False

    def _write(self, line: Line) -> None:
        try:
            self._handler.wfile.write(json.dumps(line).encode() + b"\n")
        except OSError:
            if not self.is_abandoned:
                self.is_abandoned, self.deadline = True, time.monotonic()

    def tick(self) -> None:
        # A fork or a hibernation ends the client's input too. Only a write tells those apart.
        if select.select([self._handler.connection], [], [], 0)[0]:
            self._write({"type": "waiting"})
        super().tick()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    contexts: dict[str, Context]
    preamble: str

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def reply(self, status: int, body: Any) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")

    def refuse(self, status: int, message: str) -> None:
        code = {400: "invalid", 404: "not_found"}[status]
        self.reply(status, {"error": {"code": code, "message": message}})

    def route(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        route, _, rest = self.path[1:].partition("/")
        name, _, action = rest.partition("/")
        name = name or body.get("context_id") or "default"
        context = self.contexts.get(name)
        if body.get("language") not in (None, "python"):
            self.refuse(400, f"the language {body['language']} is not supported: only python is")
        elif not context:
            self.refuse(404, f"no such context: {name}")
        elif route == "execute":
            self.execute(context, body)
        elif route == "interrupt":
            call = context.call
            if call:
                call.is_interrupted = True
            self.reply(200, {"was_running": bool(call)})
        elif route != "contexts":
            self.refuse(404, f"no such route: {self.path}")
        elif rest:
            self.end_context(name, restarts=action == "restart" or name == "default")
        elif self.command == "GET":
            self.reply(200, [each.description for each in list(self.contexts.values())])
        else:
            self.add_context(body.get("cwd") or os.getcwd())

    do_GET = do_POST = do_DELETE = route

    def add_context(self, cwd: str) -> None:
        context = Context(os.urandom(8).hex(), cwd, self.preamble)
        try:
            context.prepare()
        except (OSError, RuntimeError) as error:
            self.refuse(400, f"cannot start an interpreter: {error}")
            return
        self.contexts[context.description["id"]] = context
        self.reply(200, context.description)

    def end_context(self, name: str, restarts: bool) -> None:
        context = self.contexts[name] if restarts else self.contexts.pop(name)
        context.kill()
        with context.lock:
            context.close()
            context.has_lost_state = False
        self.reply(200, {})

    def execute(self, context: Context, body: dict[str, Any]) -> None:
        call = ClientCall(self, body["timeout_ms"] / 1000 if body.get("timeout_ms") else None)
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson")
        self.end_headers()
        while not context.lock.acquire(timeout=TICK_S):
            call.tick()
            if call.timed_out:
                call.emit({"type": "end", "exit_code": 1, "timed_out": True, "state_lost": False})
                return
        try:
            context.call = call
            try:
                context.run(body["code"], body.get("env_vars") or {}, call)
            except (OSError, RuntimeError) as error:
                call.exit_code = 1
                call.emit(error_line("InterpreterLost", f"cannot start another: {error}"))
            context.call = None
            ending = {"timed_out": call.timed_out, "state_lost": context.has_lost_state}
            call.emit({"type": "end", "exit_code": int(call.timed_out or call.exit_code), **ending})
            context.has_lost_state &= call.is_abandoned
            # The client need not wait for the next interpreter.
            with contextlib.suppress(OSError):
                self.connection.shutdown(socket.SHUT_WR)
            with contextlib.suppress(OSError, RuntimeError):
                context.prepare()
        finally:
            context.lock.release()


def main() -> None:
    port, Handler.preamble = int(sys.argv[1]), sys.argv[2]
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler, bind_and_activate=False)
        server.request_queue_size = 256
        # Not server_bind(), which looks up the host's name.
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.socket.bind(server.server_address)
        server.server_activate()
    except OSError as error:
        sys.exit(0 if error.errno == errno.EADDRINUSE else str(error))

    ready, theirs = os.pipe()
    if os.fork():
        os.close(theirs)
        with os.fdopen(ready) as answer:
            said = answer.read()
        sys.exit(None if said == "ready" else said or "the interpreter's server died")

    os.setsid()
    for fd in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    default = Context("default", os.getcwd(), Handler.preamble)
    Handler.contexts = {"default": default}
    with os.fdopen(theirs, "w") as answer:
        try:
            default.prepare()
        except RuntimeError as error:
            answer.write(str(error))
            return
        answer.write("ready")
    server.serve_forever()


main()
