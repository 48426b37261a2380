"""A VM whose change to own RAM is held at a chosen step of the daemon's thread for that."""

import contextlib
import select

from clients import Connection
from crash import SteppedDaemon
from harness import MIB, wait_for
from model import RAM_DATA, start_modelled
from probe import Probe


def is_own(vm):
    return vm.call("vm.inspect")["ram"] == "own"


class Branch:
    """The VM has private pages, and frozen files that a snapshot and a hibernated child share."""

    def __init__(self, store, scratch):
        self.store = store
        store.env["VMFORK_OWN_AFTER"] = "1h"
        self.daemon = SteppedDaemon(store, scratch, thread="own-ram")
        self.scratch = scratch

    def make(self):
        self.vm, self.model = start_modelled(self.store, self.scratch, memory=32 * MIB)
        self.model.scatter(self.vm, 300, 0)
        self.vm.children()[0].call("vm.remove", force=True)
        self.model.scatter(self.vm, 300, 1)
        [self.sibling] = self.vm.children()
        self.sibling.call("vm.update", ram="borrowed")
        self.vm.call("vm.snapshot", name="shared")
        self.sibling.call("vm.hibernate")
        self.shared_model = self.model.copy()
        self.model.scatter(self.vm, 300, 2)
        self.model.write_disk(self.vm, 0, 8192, RAM_DATA)

    def restart(self, own_after):
        self.store.vmctl("daemon", "stop")
        self.daemon.start("--own-after", own_after)

    def count_steps(self):
        self.make()
        before = self.daemon.shared.taken
        self.restart("0")
        wait_for(lambda: is_own(self.vm), "own RAM")
        self.restart("1h")
        self.store.clear()
        return self.daemon.shared.taken - before

    @contextlib.contextmanager
    def held(self, step):
        """A change that has fewer steps just ends."""
        shared = self.daemon.shared
        self.make()
        shared.hold_at = shared.taken + step
        try:
            self.restart("0")
            wait_for(lambda: shared.taken >= shared.hold_at or is_own(self.vm), f"step {step}")
            yield
        finally:
            shared.hold_at = 0

    def interrupt(self, method, **params):
        """Makes a call and lets the change go on. Until its last part, that has not got the VM."""
        is_acquired = self.vm.call("vm.inspect")["operation"]
        with Connection(self.store.socket) as connection:
            connection.send(method, vm=self.vm.id, **params)
            if is_acquired:
                select.select([connection.socket], [], [], 0.1)
                self.daemon.shared.hold_at = 0
            reply = connection.receive()
        assert "result" in reply, reply
        return reply["result"]

    def check_relatives(self, store):
        self.shared_model.copy().check(store.run("--from", "shared", kind=Probe))
        self.shared_model.copy().check(Probe(store, self.sibling.id))
