"""Loads and checks for a Linux guest. The programs come from tests/guest."""

import re
import time

from harness import EMULATED

# The time travels to the guest in a message, which a busy emulated host is slow to deliver.
CLOCK_TOLERANCE = 5

KERNEL_COMPLAINT = re.compile(
    r"soft lockup|detected stall|BUG:|Oops|WARNING: CPU|Call Trace|I/O error|EXT4-fs error"
    r"|is not a head|nobody cared|Marking TSC unstable|PCI: Fatal|segfault at"
)

# QEMU 7.2 does not let the emulated host's KVM intercept XSETBV. Linux notices as it boots, and
# does without XSAVE.
XSETBV_WARNING = re.compile(r"WARNING: CPU[^\n]*fpu__init_system_xstate.*?end trace", re.DOTALL)

LOADS = {
    "timers": "timer-load /run/timers",
    "registers": "register-load /run/registers",
    "depth-1": "direct-load /run/depth-1 /var/depth-1 1",
    "depth-64": "direct-load /run/depth-64 /var/depth-64 64",
    "fsync": "fsync-load /run/fsync /var/fsync",
}


def start_loads(vm, *names):
    for name in names:
        vm.detach(*LOADS[name].split())
    assert_loads_go_on(vm, *names)


def assert_loads_go_on(vm, *names):
    """Checks that no load has seen a fault, and that each of their workers does another round."""
    vm.exec("await-rounds", *(f"/run/{name}" for name in names))


def assert_kernel_log_is_clean(vm):
    log = vm.exec("dmesg").out
    assert log, "the kernel's log is empty"
    if EMULATED:
        log = XSETBV_WARNING.sub("", log, count=1)
    complaint = KERNEL_COMPLAINT.search(log)
    assert not complaint, f"the guest's kernel complained:\n{log[complaint.start() :][:2000]}"


def assert_clock_is_right(vm):
    before = time.time()
    guest = int(vm.exec("date", "+%s").out)
    assert before - CLOCK_TOLERANCE <= guest <= time.time() + CLOCK_TOLERANCE, (
        f"the guest's clock is {guest - before:+.0f} s off"
    )


def assert_forks_apart(parent):
    """Forks, and checks that RAM and disk are inherited and then separate. Returns the child."""
    parent.sh("echo before | tee /run/story >/var/story")
    child = parent.fork()
    for vm in (parent, child):
        vm.sh(f"echo {vm} | tee -a /run/story >>/var/story; sync")
    for vm in (parent, child):
        story = vm.sh("echo 1 >/proc/sys/vm/drop_caches; cat /run/story /var/story")
        assert story.split() == ["before", vm.id] * 2, f"{vm} holds {story!r}"
    return child
