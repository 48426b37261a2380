"""VMs that are merely watched cost the daemon no threads, and a call on one disturbs no other.

bench/fleet.py measures what that saves.
"""

from pathlib import Path

import pytest
from harness import read_proc, wait_for
from probe import start_probe

PAIRS = 20


def threads(pid):
    """How often each of them has slept."""
    texts = {task.name: read_proc(task / "status") for task in Path(f"/proc/{pid}/task").glob("*")}
    word = "\nvoluntary_ctxt_switches:"
    return {tid: int(text.split(word)[1].split()[0]) for tid, text in texts.items() if text}


def assert_others_cost_nothing(store, parent, count):
    pid = store.daemon_pid()
    before = len(threads(pid))
    children = parent.children(count=count)
    # A fork starts the threads that keep spare VMMs and spare links.
    wait_for(lambda: len(threads(pid)) <= before + 2, "the daemon to keep no thread for a VM", 30)

    connection, slept = store.connect(), threads(pid)
    for method in ["vm.pause", "vm.resume"] * PAIRS:
        connection.call(method, vm=children[0].id)
    woken = [tid for tid, now in threads(pid).items() if now - slept.get(tid, now) >= PAIRS]
    # Besides those two, the thread that serves the calls.
    assert len(woken) <= 3


@pytest.mark.probe
def test_idle_timeouts_cost_no_thread_and_no_call(store):
    parent = start_probe(store, "--idle-timeout", "1h", memory="32M")
    assert_others_cost_nothing(store, parent, 30)


@pytest.mark.weight(2)
def test_health_checks_cost_no_thread_and_no_call(store, busybox):
    parent = store.boot(busybox, "--health-cmd", "true", "--health-interval", "1h")
    parent.call("vm.wait", healthy=True)
    assert_others_cost_nothing(store, parent, 6)
