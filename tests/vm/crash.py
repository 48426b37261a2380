"""A daemon that can be held at any step of a call. steps.c is the other half."""

import contextlib
import ctypes
import mmap
import select
from pathlib import Path

from harness import program, read_proc, run, wait_for


class Shared(ctypes.Structure):
    _fields_ = (("taken", ctypes.c_uint), ("hold_at", ctypes.c_uint))


class SteppedDaemon:
    def __init__(self, store, scratch):
        self.store, self.path = store, scratch / "steps"
        self.path.write_bytes(bytes(Shared()))
        with self.path.open("r+b") as file:
            self.shared = Shared.from_buffer(mmap.mmap(file.fileno(), 0))
        self.start()

    def start(self):
        hooks = {"LD_PRELOAD": str(program("test-steps.so")), "TEST_STEPS": str(self.path)}
        run("vmforkd", "--detach", env=self.store.env | hooks)
        self.pid = self.store.call("version")["pid"]

    def children(self):
        lists = Path(f"/proc/{self.pid}/task").glob("*/children")
        return {int(pid) for each in lists for pid in read_proc(each).split()}

    def count_steps(self, method, **params):
        before = self.shared.taken
        self.store.call(method, **params)
        return self.shared.taken - before

    @contextlib.contextmanager
    def held(self, connection, step, method, **params):
        """Makes a call, and holds it ahead of `step`. A call with fewer steps is just answered."""
        self.shared.hold_at = self.shared.taken + step
        try:
            connection.send(method, **params)
            wait_for(
                lambda: (
                    self.shared.taken >= self.shared.hold_at
                    or select.select([connection.socket], [], [], 0)[0]
                ),
                f"step {step} of {method}",
            )
            yield
        finally:
            self.shared.hold_at = 0
