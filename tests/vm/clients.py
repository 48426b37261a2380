"""Conversations that stay open: a running vmctl, a terminal, and the daemon's socket."""

import contextlib
import fcntl
import json
import os
import re
import select
import socket
import subprocess
import termios
import time

# For anything that should simply happen. It allows for an emulated host that is also busy.
DEADLINE = 120


class Stream:
    """Two descriptors, which someone else owns, read and written with a deadline."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.unread = b""

    def is_readable_within(self, seconds):
        return bool(select.select([self.reader], [], [], seconds)[0])

    def fill(self, end, what):
        """Reads what comes next. Returns false at the end of the stream."""
        left = end - time.monotonic()
        assert left > 0 and self.is_readable_within(left), f"no {what} after {self.unread[-500:]}"
        data = os.read(self.reader, 1 << 16)
        self.unread += data
        return bool(data)

    def expect(self, pattern):
        """Reads through the first match of a regular expression, and returns the match."""
        end = time.monotonic() + DEADLINE
        while not (match := re.search(pattern.encode(), self.unread)):
            assert self.fill(end, repr(pattern)), f"ended before {pattern!r}: {self.unread[-500:]}"
        self.unread = self.unread[match.end() :]
        return match

    def read(self, size):
        end = time.monotonic() + DEADLINE
        while len(self.unread) < size:
            assert self.fill(end, f"{size} bytes"), (
                f"ended after {len(self.unread)} of {size} bytes"
            )
        data, self.unread = self.unread[:size], self.unread[size:]
        return data

    def read_to_end(self):
        end = time.monotonic() + DEADLINE
        while self.fill(end, "end of file"):
            pass
        return self.read(len(self.unread))

    def send(self, data):
        data = memoryview(data.encode() if isinstance(data, str) else data)
        while data:
            assert select.select([], [self.writer], [], DEADLINE)[1], "the other end is not reading"
            data = data[os.write(self.writer, data[: select.PIPE_BUF]) :]

    def as_socket(self):
        """A duplicate, for writes that must not be split as send() splits them."""
        duplicate = socket.socket(fileno=os.dup(self.writer))
        duplicate.settimeout(DEADLINE)
        return duplicate


class Client(Stream):
    """A running command. Its stderr is the test's."""

    def __init__(self, command, env):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(map(str, command), env=env, stdin=pipe, stdout=pipe)
        super().__init__(self.process.stdout.fileno(), self.process.stdin.fileno())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def wait(self):
        return self.process.wait(DEADLINE)

    def finish(self, status=0):
        """Ends the input, checks the exit status, and returns the rest of the output."""
        self.process.stdin.close()
        output = self.read_to_end()
        assert self.wait() == status, f"exited with {self.wait()}, not {status}: {output[-500:]}"
        return output


class Terminal(Client):
    """A command in the foreground of a terminal of 24 rows and 80 columns."""

    def __init__(self, command, env):
        master, self.slave = os.openpty()
        Stream.__init__(self, master, master)
        self.resize(24, 80)
        self.initial_modes = self.modes()
        self.process = subprocess.Popen(
            map(str, command),
            env=env,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __exit__(self, *_):
        super().__exit__()
        os.close(self.slave)
        os.close(self.reader)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.reader, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self.slave)


class Connection(contextlib.ExitStack):
    """A connection to a test's daemon. It owns the descriptors that it is passed."""

    def __init__(self, path):
        super().__init__()
        self.socket = self.enter_context(socket.socket(socket.AF_UNIX))
        self.socket.connect(str(path))
        self.socket.settimeout(DEADLINE)
        self.unread = b""
        self.passed = None

    def send(self, method, id=1, **params):
        request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        self.socket.sendall(json.dumps(request).encode() + b"\n")

    def receive(self):
        while b"\n" not in self.unread:
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, 1)
            assert data, "the daemon closed the connection"
            self.unread += data
            for self.passed in descriptors:
                self.callback(os.close, self.passed)
        line, self.unread = self.unread.split(b"\n", 1)
        return json.loads(line)

    def call(self, method, **params):
        self.send(method, **params)
        reply = self.receive()
        assert "result" in reply, f"{method} failed: {reply}"
        return reply["result"]

    def error(self, method, **params):
        self.send(method, **params)
        reply = self.receive()
        assert "error" in reply, f"{method} did not fail: {reply}"
        return reply["error"]

    def open(self, method, **params):
        """Calls a method whose result comes with a descriptor."""
        self.passed = None
        self.call(method, **params)
        assert self.passed is not None, f"{method} passed no descriptor"
        return Stream(self.passed, self.passed)
