"""Each VMM's cgroup. The lab must have cgroup v2, so these are not marked `probe`."""

import os
import time
from pathlib import Path

import pytest
from harness import MIB, kill, run, store_on, wait_for
from hostile import Deed, order, start_daemon_of_hostile_vmms
from model import DISK_SIZE, RAM_DATA, start_modelled
from probe import probe_options, start_probe

pytestmark = pytest.mark.weight(0.5)

ROOT = Path("/sys/fs/cgroup")
LIMITS = {"cpu_quota": 50000, "host_memory": 300 * MIB, "io_bps": 80 * MIB, "io_iops": 9000}
OPTIONS = ("--cpu-quota", 50000, "--host-memory", "300m", "--io-bps", "80MiB", "--io-iops", 9000)


def cgroup_of(vm):
    return ROOT / Path(f"/proc/{vm.pid}/cgroup").read_text().strip().removeprefix("0::/")


def setting(vm, name):
    return (cgroup_of(vm) / name).read_text().split()


def counter(vm, name, key):
    words = setting(vm, name)
    return int(words[words.index(key) + 1])


def assert_is_limited(vm):
    assert vm.inspect().items() >= LIMITS.items()
    assert setting(vm, "cpu.max") == ["50000", "100000"]
    assert setting(vm, "memory.max") == [str(300 * MIB)]
    rates = [f"rbps={80 * MIB}", f"wbps={80 * MIB}", "riops=9000", "wiops=9000"]
    assert setting(vm, "io.max")[1:] == rates


def assert_has_defaults(vm):
    assert [vm.inspect()[key] for key in LIMITS] == [0] * 4
    assert setting(vm, "cpu.max") == ["200000", "100000"]
    assert setting(vm, "memory.max") == setting(vm, "memory.swap.max") == [str(576 * MIB)]
    assert setting(vm, "pids.max") == ["17"]
    assert setting(vm, "io.max") == []


def test_each_vmm_has_a_cgroup_which_goes_with_it(store, probe):
    check = store.doctor_check("cgroups")
    assert check["status"] == "ok"
    vms = [probe, *probe.fork_many(3)]
    groups = [cgroup_of(vm) for vm in vms]
    for vm, group in zip(vms, groups, strict=True):
        assert group.parent == Path(check["detail"])
        assert setting(vm, "cgroup.procs") == [str(vm.pid)]
        assert_has_defaults(vm)

    vms[0].remove()
    vms[1].do("hibernate")
    assert [group.exists() for group in groups] == [False, False, True, True]

    # One VMM dies with no daemon to see it, and the other under a daemon that did not start it.
    pid = vms[2].pid
    kill(store.daemon_pid())
    kill(pid)
    assert vms[2].state == "failed"
    assert [each for each in groups[0].parent.iterdir() if each.is_dir()] == [groups[3]]
    vms[3].fork().remove()
    vms[3].remove()
    store.vmctl("daemon", "stop")
    assert not groups[0].parent.exists()


def test_limits_are_inherited_changed_and_lifted(store, scratch):
    parent = start_probe(store, *OPTIONS)
    parent.do("snapshot", "limited")
    parent.do("hibernate")
    parent.do("wake")
    for vm in (parent, parent.fork(), parent.restore("limited")):
        assert_is_limited(vm)
    lifted = [word if str(word).startswith("--") else 0 for word in OPTIONS]
    assert_has_defaults(parent.fork(*lifted))
    store.vmctl("export", "limited", scratch / "file")
    store.vmctl("import", scratch / "file", "foreign")
    assert_has_defaults(parent.restore("foreign"))

    store.vmctl("daemon", "stop")
    parent.do("update", *lifted)
    assert_has_defaults(parent)
    parent.do("rollback", "limited")
    assert_has_defaults(parent)
    parent.do("update", *OPTIONS)
    assert_is_limited(parent)


def test_a_spinning_guest_gets_its_quota_and_no_more(probe):
    probe.tell("watch")
    probe.do("update", "--cpu-quota", 10000)
    start, used = time.monotonic(), counter(probe, "cpu.stat", "usage_usec")
    wait_for(lambda: counter(probe, "cpu.stat", "nr_throttled") > 15, "it to be held back")
    used = counter(probe, "cpu.stat", "usage_usec") - used
    assert used / 1e6 < (time.monotonic() - start) / 4
    probe.fork().tell("ping")


@pytest.mark.parametrize("filesystem", ["xfs", "btrfs"])
def test_a_guest_reads_no_faster_than_its_limit(scratch, filesystem):
    with store_on(filesystem, scratch) as store:
        parent, model = start_modelled(store, scratch)
        model.scatter(parent, 5000, 1, size=DISK_SIZE)
        model.write_disk(parent, 0, DISK_SIZE, RAM_DATA)
        # A reflink has nothing in the page cache.
        vm = parent.fork("--ram", "borrowed", "--io-bps", "1m")
        start = time.monotonic()
        model.read_disk(vm, 0, DISK_SIZE, RAM_DATA + DISK_SIZE)
        assert time.monotonic() - start > 2
        model.check(vm)


def test_a_vmm_that_takes_memory_is_ended_alone(store, scratch):
    start_daemon_of_hostile_vmms(store, scratch)
    sibling = start_probe(store, "--host-memory", "98m", memory="32M")
    vm = sibling.fork()
    order(vm, Deed.TAKE_MEMORY, 256)
    assert "limit of --host-memory" in vm.call("vm.wait")["error"]
    sibling.tell("ping")


def test_a_guest_can_write_all_of_its_ram_under_the_least_limit(store):
    vm = start_probe(store, "--host-memory", "132m", "--ram", "borrowed")
    for seed in (1, 2):
        vm.tell(f"fill 47 {seed}")
        child = vm.fork()
    child.tell("verify")


def test_a_limit_that_is_too_low_is_refused(store, probe):
    with store.unchanged():
        store.refuses("fork", "--cpu-quota", 999, probe, saying=["--cpu-quota", 1000])
        store.refuses("update", "--io-bps", "1k", probe, saying=["--io-bps", 65536])
        store.refuses("update", "--io-iops", "fast", probe, saying=["--io-iops", "fast"])
        options = (*probe_options(), "--host-memory", "64m")
        store.refuses("run", "-d", *options, saying=["--host-memory", "132 MiB"])
    assert_has_defaults(probe)


def test_without_cgroups_vms_still_wake_and_new_limits_are_refused(store):
    vm = start_probe(store, *OPTIONS)
    store.vmctl("daemon", "stop", "--hibernate")
    script = f"mount -t tmpfs tmpfs {ROOT}; vmctl daemon start"
    run("unshare", "--mount", "sh", "-ec", script, env=store.env)

    vm.do("wake")
    vm.fork().tell("ping")
    check = store.doctor_check("cgroups")
    assert check["status"] == "warning"
    assert "not a cgroup of version 2" in check["detail"]
    store.refuses("update", "--cpu-quota", 5000, vm, saying=["cannot be enforced", ROOT])

    store.vmctl("daemon", "stop")
    assert "next wakes" in vm.do("update", *OPTIONS).err


def test_the_daemon_can_be_given_a_cgroup(store, scratch):
    refusal = run("vmforkd", "--detach", "--cgroup", scratch, env=store.env, status=1)
    assert f"{scratch} is not a cgroup" in refusal.err

    parent = ROOT / f"vmfork-test-{os.urandom(4).hex()}"
    parent.mkdir()
    try:
        store.env["VMFORK_CGROUP"] = str(parent)
        vm = start_probe(store, *OPTIONS)
        assert cgroup_of(vm).parent.parent == parent
        assert_is_limited(vm)
    finally:
        store.clear()
        store.vmctl("daemon", "stop")
        parent.rmdir()
