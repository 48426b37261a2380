"""VMMs that do as hostile_vmm.c is told, inside the real jail."""

import shutil
from enum import IntEnum

from harness import program, run

Deed = IntEnum(
    "Deed",
    "BEHAVE KEEP_DESCRIPTOR KEEP_MAPPING OPEN_FILE MAKE_SOCKET START_PROGRAM FORK SIGNAL_PROCESS "
    "SIGNAL_THREAD MAP_CODE CREATE_VM CREATE_RING TAKE_MEMORY",
    start=0,
)


def start_daemon_of_hostile_vmms(store, scratch):
    """A daemon takes the VMM from its own directory."""
    shutil.copy(program("test-hostile-vmm"), scratch / "vmfork-vmm")
    run(shutil.copy(program("vmforkd"), scratch), "--store", store.path, "--detach")


def order(vm, deed, argument=0):
    run("kill", "-q", deed + 256 * argument, "-s", "USR2", vm.pid)
