"""What a VMM is left with, and what becomes of one that tries for more."""

import os
import signal
from pathlib import Path

import pytest
from harness import proc_status, program, run, wait_for
from hostile import Deed, order, start_daemon_of_hostile_vmms
from probe import start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]

NOBODY = 65534
CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_BOOT, CAP_MKNOD = 16, 17, 22, 27


def assert_has_no_rights(pid):
    for thread in os.listdir(f"/proc/{pid}/task"):
        facts = proc_status(f"{pid}/task/{thread}")
        assert [int(facts[f"Cap{kind}"][0], 16) for kind in ("Eff", "Prm", "Inh", "Amb")] == [0] * 4
        assert facts["NoNewPrivs"] == ["1"]
        assert (
            int(facts["Seccomp_filters"][0]) == int(proc_status("self")["Seccomp_filters"][0]) + 2
        )


def assert_is_alone(pid):
    for name in ("mnt", "net", "ipc", "pid"):
        assert os.readlink(f"/proc/{pid}/ns/{name}") != os.readlink(f"/proc/self/ns/{name}")
    assert proc_status(pid)["NSpid"][-1] == "1"
    assert os.listdir(f"/proc/{pid}/root") == os.listdir(f"/proc/{pid}/cwd/..") == []
    [mount] = Path(f"/proc/{pid}/mounts").read_text().splitlines()
    assert " tmpfs ro," in mount
    assert run("nsenter", "--net", f"--target={pid}", "ip", "link", "show", "up").out == ""


def test_each_vmm_has_a_user_of_its_own_and_nothing_else(store, probe):
    vms = [probe, *probe.fork_many(2)]
    for vm in vms:
        assert_has_no_rights(vm.pid)
        assert_is_alone(vm.pid)
        facts = proc_status(vm.pid)
        assert facts["Uid"] == facts["Gid"] == [str(0x70000000 + vm.pid)] * 4
        assert facts["Groups"] == []
    assert len({os.readlink(f"/proc/{vm.pid}/ns/pid") for vm in vms}) == len(vms)
    assert store.doctor_check("jail")["status"] == "ok"

    for kind in ("CapPrm", "CapBnd"):
        held = int(proc_status(store.daemon_pid())[kind][0], 16)
        for capability in (CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_BOOT, CAP_MKNOD):
            assert not held >> capability & 1


@pytest.mark.weight(1.5)
def test_a_forbidden_call_ends_that_vmm_alone_and_is_named(store, scratch):
    calls = {
        Deed.OPEN_FILE: "openat",
        Deed.MAKE_SOCKET: "socket",
        Deed.START_PROGRAM: "execve",
        Deed.FORK: "clone",
        Deed.SIGNAL_PROCESS: "kill",
        Deed.SIGNAL_THREAD: "tgkill",
        Deed.MAP_CODE: "mmap",
        Deed.CREATE_VM: "ioctl 0xae01",
        Deed.CREATE_RING: "io_uring_setup",
    }
    start_daemon_of_hostile_vmms(store, scratch)
    sibling = start_probe(store)
    for vm, (deed, call) in zip(sibling.fork_many(len(calls)), calls.items(), strict=True):
        order(vm, deed, sibling.pid)
        vm.call("vm.wait")
        assert vm.state == "failed"
        assert vm.inspect()["error"].endswith(f"forbidden system call: {call}")
    sibling.tell("ping")


def test_sigterm_ends_a_vmm(probe):
    os.kill(probe.pid, signal.SIGTERM)
    wait_for(lambda: probe.state == "failed", "the VM to fail")
    assert "signal 15" in probe.inspect()["error"]


def test_a_vmm_that_other_users_may_not_run_is_explained(store, scratch):
    start_daemon_of_hostile_vmms(store, scratch)
    (scratch / "vmfork-vmm").chmod(0o700)
    with store.unchanged():
        options = ("--no-agent", "--kernel", program("vmfork-probe"))
        store.refuses("run", "-d", *options, saying=["vmfork-vmm", "executable by every user"])


def test_without_root_there_is_all_but_the_user(store, scratch):
    """The daemon has a /dev/kvm of its own, which it may use."""
    os.chown(store.path, NOBODY, NOBODY)
    script = f"""
        cp -a /dev/kvm {scratch}/kvm
        chown {NOBODY} {scratch}/kvm
        mount --bind {scratch}/kvm /dev/kvm
        exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups vmforkd --store "$0" --detach
    """
    run("unshare", "--mount", "sh", "-ec", script, store.path)

    parent = start_probe(store)
    for vm in (parent, parent.fork("--ram", "borrowed")):
        vm.tell("ping")
        assert_has_no_rights(vm.pid)
        assert_is_alone(vm.pid)
    check = store.doctor_check("jail")
    assert check["status"] == "warning"
    assert "no user of their own;" in check["detail"]


def test_root_that_cannot_make_namespaces_still_has_the_rest(store):
    run("setpriv", "--bounding-set=-sys_admin", "vmctl", "daemon", "start", env=store.env)
    probe = start_probe(store)
    assert_has_no_rights(probe.pid)
    assert proc_status(probe.pid)["Uid"][0] != "0"
    assert "have no namespaces" in store.doctor_check("jail")["detail"]
