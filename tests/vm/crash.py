"""A daemon that can be held at any step of a call. steps.c is the other half."""

import contextlib
import ctypes
import mmap
import os
import select
from pathlib import Path

from clients import Connection
from harness import ROOT, program, read_proc, run, wait_for


def announce_seed():
    """Prints and returns the seed that picks the steps: $VMFORK_TEST_SEED, or else the commit."""
    head = ("git", "-C", ROOT, "-c", "safe.directory=*", "rev-parse", "--short=12", "HEAD")
    seed = os.environ.get("VMFORK_TEST_SEED") or run(*head).out
    print(f"VMFORK_TEST_SEED={seed}", flush=True)
    return seed


class Shared(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint) for name in ("taken", "finished", "hold_at")),
        ("thread", ctypes.c_char * 16),
    )


class SteppedDaemon:
    def __init__(self, store, scratch, thread=""):
        self.store, self.path = store, scratch / "steps"
        self.path.write_bytes(bytes(Shared()))
        with self.path.open("r+b") as file:
            self.shared = Shared.from_buffer(mmap.mmap(file.fileno(), 0))
        self.shared.thread = thread.encode()
        self.start()

    def start(self, *options):
        self.shared.finished = self.shared.taken
        hooks = {"LD_PRELOAD": str(program("test-steps.so")), "TEST_STEPS": str(self.path)}
        run("vmforkd", "--detach", *options, env=self.store.env | hooks)
        self.pid = self.store.call("version")["pid"]

    def children(self):
        lists = Path(f"/proc/{self.pid}/task").glob("*/children")
        return {int(pid) for each in lists for pid in read_proc(each).split()}

    def count_steps(self, method, **params):
        before = self.shared.taken
        self.store.call(method, **params)
        return self.shared.taken - before

    def await_hold(self, connection, method):
        """Returns false if the call was answered instead."""

        def is_answered():
            return select.select([connection.socket], [], [], 0)[0]

        wait_for(
            lambda: self.shared.taken >= self.shared.hold_at or is_answered(), f"a step of {method}"
        )
        return not is_answered()

    @contextlib.contextmanager
    def held(self, connection, step, method, **params):
        """Makes a call, and holds it ahead of `step`. A call with fewer steps is just answered."""
        self.shared.hold_at = self.shared.taken + step
        try:
            connection.send(method, **params)
            self.await_hold(connection, method)
            yield
        finally:
            self.shared.hold_at = 0

    def step_through(self, ahead_of_step, method, **params):
        """Makes a call, runs a function ahead of each of its steps, and returns its result."""
        with Connection(self.store.socket) as connection:
            with self.held(connection, 1, method, **params):
                while self.await_hold(connection, method):
                    wait_for(lambda: self.shared.finished + 1 >= self.shared.hold_at, "a step")
                    ahead_of_step()
                    self.shared.hold_at += 1
            reply = connection.receive()
        assert "result" in reply, f"{method} failed: {reply}"
        return reply["result"]
