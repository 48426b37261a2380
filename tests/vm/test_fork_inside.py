"""vmctl run --allow-fork, and the guest's vmfork command."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Vm, kill, wait_for

pytestmark = pytest.mark.weight(0.7)

GUEST_OPTIONS = ("--allow-fork", "3")


def children_of(vm):
    listed = vm.store.json("ps", "-a")
    return [Vm(vm.store, found["id"]) for found in listed if found["parent"] == vm.id]


def assert_refused(vm, *arguments, saying, status=1):
    with vm.store.unchanged():
        result = vm.exec("vmfork", *arguments, status=status)
    assert result.out == ""
    assert saying in result.err


def test_it_returns_in_every_copy_with_the_index(guest):
    script = 'i=$(vmfork -n 3); echo "said $i"; echo "$i $?" >/tmp/index'
    assert guest.sh(script, flags=("-u", "app")) == "said 0"
    children = children_of(guest)
    assert len(children) == 3
    for index, vm in enumerate([guest, *children]):
        vm.wait_until("[ -s /tmp/index ]")
        assert vm.sh("cat /tmp/index") == f"{index} 0"
        assert vm.inspect()["allow_fork"] == 3
    assert "index=3" in children[2].sh("cat /run/vmfork/identity")


def test_it_is_found_whatever_the_path(guest):
    assert guest.exec("vmfork", flags=("-e", "PATH=/nowhere")).out == "0"


def test_a_session_that_forks_can_be_attached_in_the_child(guest):
    parent = guest.fork()
    flags = ("--session", "sh")
    assert parent.exec("sh", flags=flags, stdin=b"echo index $(vmfork)\n").out == "index 0"
    (child,) = children_of(parent)
    assert child.do("attach", "sh").out == "index 1"


def test_bad_usage_is_refused(guest):
    for count in ("0", "1025", "many"):
        assert_refused(guest, "-n", count, saying="from 1 to 1024", status=2)
    assert_refused(guest, "now", saying="Usage", status=2)
    guest.store.refuses("run", "--rootfs", "/", "--allow-fork", "-1", saying=["--allow-fork"])


def test_the_budget_covers_the_descendants_that_guests_made_and_that_exist(guest):
    assert_refused(guest, "-n", "4", saying="--allow-fork")
    by_host = guest.fork()
    assert by_host.sh("vmfork") == "0"
    (child,) = children_of(by_host)
    assert child.sh("vmfork -n 2") == "0"
    for vm in (guest, by_host, child):
        assert_refused(vm, saying="has 3")
    child.remove()
    assert guest.sh("vmfork") == "0"
    assert_refused(guest, saying="has 3")


def ask_at_once(vms):
    with ThreadPoolExecutor(len(vms)) as pool:
        results = list(pool.map(lambda vm: vm.exec("vmfork", status=None), vms))
    return sorted((result.returncode, result.out) for result in results)


def test_concurrent_requests_do_not_overspend(guest):
    assert ask_at_once([guest, *guest.fork_many(5)]) == [(0, "0")] * 3 + [(1, "")] * 3
    assert len(guest.store.ids()) == 9


def test_requests_that_a_child_inherits_do_not_overspend(guest):
    """Those that wait are forked too, and their copies compete with them for the budget."""
    assert set(ask_at_once([guest] * 4)) == {(0, "0"), (1, "")}
    assert len(guest.store.ids()) == 4


def test_children_can_fork_at_once(guest):
    guest.sh("path=$(vmfork)$(vmfork); echo $path >/run/path")
    wait_for(lambda: len(guest.store.ids()) == 4, "the tree to be complete")
    vms = [Vm(guest.store, found) for found in guest.store.ids()]
    for vm in vms:
        vm.wait_until("[ -s /run/path ]")
    assert sorted(vm.sh("cat /run/path") for vm in vms) == ["00", "01", "10", "11"]


def test_forks_by_the_host_are_not_mistaken_for_the_guests(guest):
    """The budget refuses every request, so no copy of the loop may ever be told an index."""
    parent = guest.fork()
    loop = "while :; do vmfork -n 4 >>/run/told 2>>/run/refused; done"
    parent.detach("sh", "-c", loop)
    parent.wait_until("[ -s /run/refused ]")
    for _ in range(4):
        clone = parent.fork()
        clone.wait_until(f"[ $(wc -l </run/refused) -gt {clone.sh('wc -l </run/refused')} ]")
        assert clone.sh("cat /run/told; grep -v allow-fork /run/refused || true") == ""
        clone.remove()


def test_the_budget_and_a_waiting_request_outlive_the_daemon(guest):
    store = guest.store
    assert guest.sh("vmfork -n 2") == "0"
    client = guest.spawn("echo ready; read go; vmfork & echo asked; wait")
    client.expect("ready\n")
    kill(store.daemon_pid())
    client.send("go\n")
    client.expect("asked\n")
    # Leftovers keep the new daemon sweeping while the request reaches it.
    for number in range(300):
        (store.path / "tmp" / f"{number:016x}").mkdir()
    store.vmctl("daemon", "start")
    assert client.finish() == b"0\n"
    assert_refused(guest, saying="has 3")


def test_it_works_after_a_pause_and_after_a_restart(guest):
    vm = guest.fork("--paused")
    vm.do("resume")
    assert vm.sh("vmfork") == "0"
    vm.do("stop")
    vm.do("start")
    assert vm.sh("vmfork -n 2") == "0"
    assert_refused(vm, saying="has 3")


def test_a_restore_starts_a_family_and_a_rollback_stays_in_its_own(guest):
    assert guest.sh("vmfork -n 2") == "0"
    guest.do("snapshot", "point")
    restored = guest.restore("point")
    assert restored.sh("vmfork -n 2") == "0"
    restored.do("rollback", "point")
    assert restored.sh("vmfork") == "0"
    assert_refused(restored, saying="has 3")

    denied = guest.restore("point", "--allow-fork", "0")
    assert_refused(denied, saying="may not fork")
    denied.do("rollback", "point")
    assert denied.inspect()["allow_fork"] == 0
    assert_refused(denied, saying="may not fork")


@pytest.mark.weight(2)
def test_a_vm_may_not_fork_unless_it_is_run_so(store, busybox):
    vm = store.boot(busybox)
    assert_refused(vm, saying="--allow-fork")
    vm.do("snapshot", "point")
    assert vm.restore("point", "--allow-fork", "1").sh("vmfork") == "0"


@pytest.mark.weight(2)
def test_a_main_command_can_fork_and_end_at_once(store, busybox):
    script = "exit $((10 + $(vmfork -n 2)))"
    machine = ("--rootfs", busybox, "-m", "128M", "--allow-fork", "2")
    store.vmctl("run", *machine, "--", "sh", "-c", script, status=10)
    assert store.vmctl("wait", *store.ids()).out.split() in (["10", "11", "12"], ["12", "11", "10"])
