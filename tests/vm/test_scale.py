"""Many VMs at once, many in turn, and a large one. The time that a fork takes is in bench/."""

import os

import pytest
from harness import EMULATED, KIB, LONG, MIB, private_memory, proc_status, wait_for
from probe import start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(3), pytest.mark.timeout(7200 if LONG else 600)]

GUESTS = 1000 if LONG and not EMULATED else 20
CYCLES = 10_000 if LONG and not EMULATED else 100


def usage(pid):
    return {
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(proc_status(pid)["Threads"][0]),
        "memory": private_memory(pid),
        "address space": int(proc_status(pid)["VmData"][0]) * KIB,
    }


def test_a_crowd_lives_at_once_and_is_adopted_by_the_next_daemon(store):
    parent = start_probe(store, memory="32M")
    vms = []
    for _ in range(GUESTS):
        parent.count()
        vms += parent.children(ram="borrowed")
    print("the daemon has", usage(store.daemon_pid()))

    store.vmctl("daemon", "stop")
    assert len(store.ids()) == GUESTS + 1
    assert [vm.count() for vm in vms] == list(range(2, GUESTS + 2))
    for vm in vms:
        vm.call("vm.remove", force=True)


@pytest.mark.shipped
def test_a_large_guest_does_not_stop_once_for_each_run_of_its_layer(store):
    vm = start_probe(store, "--ram", "borrowed", memory="16G" if EMULATED else "60G")
    vm.tell(f"scatter {16 * MIB} {192 * MIB} 2000 1")
    vm.children()[0].call("vm.remove", force=True)

    def waits():
        return int(proc_status(vm.pid)["voluntary_ctxt_switches"][0])

    before, runs = waits(), 1500
    wait_for(lambda: len(vm.mappings()) > 2 * runs, "it to map the layer")
    assert waits() - before < runs


@pytest.mark.shipped
def test_forks_and_removals_leave_the_daemon_as_it_was(store):
    # Each of malloc's arenas grows on its own. Until all have, that would hide a leak.
    if CYCLES < 1000:
        store.env["MALLOC_ARENA_MAX"] = "1"
    parent = start_probe(store, memory="32M")
    pid = store.daemon_pid()

    def cycle(count):
        for number in range(count):
            ram, network = ("own", "borrowed")[number % 2], ("nat", "none")[number % 10 > 0]
            [child] = parent.children(ram=ram, network=network)
            child.tell("ping")
            child.call("vm.remove", force=True)

    cycle(CYCLES // 5)
    before = usage(pid)
    cycle(CYCLES)
    # A VMM and some links are made ahead of need, and the heap and the cache of stacks grow with
    # the most threads that have overlapped. The address space shows a leak that is never written.
    limits = {
        "descriptors": 20,
        "threads": 4,
        "memory": 2 * MIB if CYCLES > 1000 else MIB,
        "address space": CYCLES * 80 * KIB,
    }
    try:
        wait_for(
            lambda: all(usage(pid)[key] <= before[key] + more for key, more in limits.items()),
            f"the daemon to go from {usage(pid)} back to {before}",
            30,
        )
    finally:
        print("the daemon had", before, "and has", usage(pid))
    assert store.ids() == [parent.id]
