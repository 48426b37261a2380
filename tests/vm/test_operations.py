"""An operation that waits for a slow guest holds up nothing else, shows in ps, and can be ended."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import Vm, is_alive, kill, program, run, wait_for

GUEST_OPTIONS = ("--allow-fork", 8)
HOOKS = "/etc/vmfork/on-fork.d"
TIMED_OUT, CANCELLED = 8, 15


def with_hooks(guest, *scripts):
    """A fork of the guest, whose own clones run these. The agent allows each hook 30 seconds."""
    vm = guest.fork()
    files = [f"printf '#!/bin/sh\\n%s\\n' '{text}' >{n}" for n, text in enumerate(scripts)]
    vm.sh("; ".join([f"mkdir -p {HOOKS}", f"cd {HOOKS}", *files, "chmod +x *"]))
    return vm


@pytest.fixture
def slow(guest):
    return with_hooks(guest, *["sleep 29"] * 3)


def await_transition(store, transition, count=1):
    def find():
        found = [vm for vm in store.json("ps") if vm["transition"] == transition]
        return len(found) == count and found

    return wait_for(find, f"{count} VMs to be {transition}")


def await_hooks(parent, count=1):
    """Returns the children of a fork in progress, once their parent has been released."""
    children = await_transition(parent.store, "starting", count)
    wait_for(lambda: not parent.call("vm.inspect")["operation"], "the parent to be released")
    return children


def test_a_fork_releases_its_parent_shows_in_ps_and_ends_with_a_child(guest, slow):
    store = guest.store
    fork = store.spawn("fork", "-n", 2, "--name", "kid", slow)
    children = await_hooks(slow, 2)
    assert [(vm["name"], vm["state"], vm["operation"]) for vm in children] == [
        ("kid-1", "paused", "vm.fork"),
        ("kid-2", "paused", "vm.fork"),
    ]
    assert store.vmctl("ps").out.count("paused (starting)") == 2
    assert [vm["id"] for vm in store.call("vm.list")["vms"]] == [guest.id, slow.id]

    slow.do("pause")
    slow.remove()
    assert fork.process.poll() is None
    store.vmctl("rm", "-f", "kid-2")
    assert fork.wait() > 0
    assert store.ids() == [guest.id]
    assert not any(store.path.glob("tmp/*"))


def test_children_outlive_a_parent_that_is_removed_after_the_capture(guest):
    parent = with_hooks(guest, "sleep 3; hostname >/run/hooked")
    connection = guest.store.connect()
    connection.send("vm.fork", vm=parent.id, count=2)
    await_hooks(parent, 2)
    parent.remove()
    for child in connection.receive()["result"]["children"]:
        assert Vm(guest.store, child).sh("cat /run/hooked") == child


@pytest.mark.weight(2)
def test_all_the_children_of_a_fork_share_one_deadline(guest):
    parent = with_hooks(guest, ". /run/vmfork/identity; sleep $((index * 3))")
    with guest.store.unchanged():
        error = guest.store.connect().error("vm.fork", vm=parent.id, count=3, ready_timeout_ms=6000)
    assert (error["code"], "in 6 s" in error["message"]) == (TIMED_OUT, True)


def test_one_childs_hooks_do_not_keep_traffic_from_anothers(guest):
    reach = "nc 192.0.0.1 53 </dev/null && echo reached >/dev/console"
    hook = f". /run/vmfork/identity; if [ $index = 1 ]; then sleep 29; else {reach}; fi"
    parent, store = with_hooks(guest, hook), guest.store
    fork = store.spawn("fork", "-n", 2, parent)

    def has_reached():
        return any(b"reached" in log.read_bytes() for log in store.path.glob("tmp/*/log"))

    wait_for(has_reached, "the second child's hook to get an answer", 25)
    store.vmctl("rm", "-f", await_hooks(parent, 2)[0]["id"])
    assert fork.wait() > 0


@pytest.mark.weight(3)
def test_removal_cancels_whatever_waits_for_the_guest(guest, slow):
    store = guest.store
    slow.do("snapshot", "slow")
    stubborn = guest.fork()
    stubborn.detach("sh", "-c", "trap '' TERM; touch /run/deaf; sleep 1000")
    stubborn.wait_until("test -e /run/deaf")

    for method, params, transition in [
        ("vm.run", {"from": "slow"}, "starting"),
        ("vm.resume", {"vm": slow.fork("--paused").id}, "starting"),
        ("vm.rollback", {"vm": slow.id, "snapshot": "slow"}, "starting"),
        ("vm.stop", {"vm": stubborn.id, "timeout_ms": 1_000_000}, "stopping"),
    ]:
        connection = store.connect()
        connection.send(method, **params)
        [busy] = await_transition(store, transition)
        assert busy["operation"] == method
        store.vmctl("rm", "-f", busy["id"])
        error = connection.receive()["error"]
        assert (error["code"], "removed" in error["message"]) == (CANCELLED, True)
    assert store.ids() == [guest.id]
    store.wait_until_tidy()


def test_removal_cancels_a_fork_that_the_guest_asked_for(guest, slow):
    slow.detach("vmfork")
    await_transition(guest.store, "starting")
    assert "running (fork)" in guest.store.vmctl("ps").out
    slow.remove()
    assert guest.store.ids() == [guest.id]


def test_a_hang_up_cancels_a_fork_that_asks_for_that(guest, slow):
    store = guest.store
    request = {"jsonrpc": "2.0", "id": 1, "method": "vm.fork", "params": {"vm": slow.id}}
    with store.unchanged(), store.connect() as connection:
        line = json.dumps(request | {"cancel_on_hangup": True}) + "\n"
        connection.socket.sendall(line.encode())
        await_hooks(slow)
    assert store.ids() == [guest.id, slow.id]


@pytest.mark.weight(3)
def test_a_daemon_that_stops_waits_for_no_guest(guest, slow):
    store = guest.store
    slow.do("snapshot", "slow")
    rolled_back, silent = guest.fork(), guest.fork()
    console = silent.console()
    silent.detach("liar", "silence")
    console.expect("liar: ready")
    console.send("go\n")
    console.expect("liar: listening")

    fork, rollback, command = store.connect(), store.connect(), store.connect()
    fork.send("vm.fork", vm=slow.id, count=2)
    rollback.send("vm.rollback", vm=rolled_back.id, snapshot="slow")
    command.send("vm.exec", vm=silent.id, command=["true"])
    console.expect("liar: listening")
    await_transition(store, "starting", 3)

    # Were it to wait for any of them, that call would succeed or time out.
    store.vmctl("daemon", "stop", "--hibernate", deadline=50)
    for call in (fork, rollback):
        error = call.receive()["error"]
        assert (error["code"], "daemon is stopping" in error["message"]) == (CANCELLED, True)
    states = {vm["id"]: vm["state"] for vm in store.json("ps")}
    assert states == {vm.id: "hibernated" for vm in (guest, slow, rolled_back, silent)}
    assert not any(store.path.glob("tmp/*"))
    assert guest.sh("echo awake") == "awake"


@pytest.mark.probe
def test_a_daemon_that_stops_waits_for_no_frozen_vmm(store, probe):
    pid, daemon = probe.pid, store.daemon_pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        connection = store.connect()
        connection.send("vm.snapshot", vm=probe.id, name="point")
        wait_for(lambda: "running (snapshot)" in store.vmctl("ps").out, "the snapshot to begin")
        store.vmctl("daemon", "stop", deadline=50)
        assert connection.receive()["error"]["code"] == CANCELLED
        assert not is_alive(daemon)
    except BaseException:
        kill(pid)
        raise
    os.kill(pid, signal.SIGCONT)
    store.vmctl("daemon", "start")
    assert probe.count() == 1
    assert store.snapshots() == []


@pytest.mark.probe
def test_removal_cancels_the_making_of_a_disk(store, scratch):
    (scratch / "mke2fs").write_text(f"#!/bin/sh\necho $$ >{scratch}/pid\nexec /bin/sleep 1000\n")
    (scratch / "mke2fs").chmod(0o755)
    start = 'mount --bind "$0" /sbin/mke2fs && vmforkd --detach'
    run("unshare", "--mount", "sh", "-c", start, scratch / "mke2fs", env=store.env)
    connection = store.connect()
    kernel = str(program("vmfork-probe"))
    connection.send("vm.run", name="slow", kernel=kernel, no_agent=True, rootfs=str(scratch))
    pid = wait_for(lambda: "".join(map(Path.read_text, scratch.glob("pid"))), "mke2fs to start")

    store.vmctl("rm", "-f", "slow")
    assert connection.receive()["error"]["code"] == CANCELLED
    assert not is_alive(int(pid))
    store.wait_until_tidy()
