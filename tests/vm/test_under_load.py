"""vCPU, timer and device state, cloned while it is in use."""

import hashlib
import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from checks import assert_kernel_log_is_clean, assert_loads_go_on, start_loads
from harness import KIB, LONG, MIB, WAYS_TO_CLONE, immutable, run

GUEST_OPTIONS = ("--cpus", 2)
ROUNDS = 5 if LONG else 1

pytestmark = pytest.mark.weight(3)


def lineage(vm, ways):
    """Yields a clone of each clone in turn. The original goes at once, to spare the host's CPU."""
    for how in ways:
        original, vm = vm, vm.clone(how)
        if vm is not original:
            original.remove()
        yield vm


def assert_loads_survive_cloning(vm, *loads):
    start_loads(vm, *loads)
    for clone in lineage(vm, WAYS_TO_CLONE * ROUNDS):
        assert_loads_go_on(clone, *loads)
    assert_kernel_log_is_clean(clone)


def test_every_vcpu_keeps_its_vector_registers_in_every_clone(guest):
    assert_loads_survive_cloning(guest.fork(), "registers")


def test_every_vcpus_timer_ticks_in_every_clone(guest):
    assert_loads_survive_cloning(guest.fork(), "timers")


@pytest.mark.parametrize("load", ["depth-1", "depth-64"])
def test_direct_io_in_flight_completes_in_every_clone(guest, load):
    assert_loads_survive_cloning(guest.fork(), load)


def test_an_fsync_loop_resumes_unprompted_in_every_clone(guest):
    assert_loads_survive_cloning(guest.fork(), "fsync")


def test_the_originals_loads_go_on_after_a_fork_a_snapshot_and_a_pause(guest):
    loads = ("timers", "registers", "depth-64")
    vm = guest.fork()
    start_loads(vm, *loads)
    vm.fork("--paused")
    assert_loads_go_on(vm, *loads)
    vm.do("snapshot", "busy")
    assert_loads_go_on(vm, *loads)
    vm.do("pause")
    vm.do("resume")
    assert_loads_go_on(vm, *loads)


def test_a_console_flood_resumes_unprompted_in_every_clone(guest):
    vm = guest.fork()
    vm.detach("sh", "-c", "seq 1000000000 >/dev/ttyS0")
    vm.console().expect(r"\d+\r\n")
    for clone in lineage(vm, WAYS_TO_CLONE * ROUNDS):
        # Far more than a UART holds, so its interrupt must be arriving.
        numbers = [int(line) for line in clone.console().read(2 * KIB).split()[1:-1]]
        assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def test_an_upload_resumes_unprompted_after_a_fork_and_a_snapshot(guest):
    client = guest.spawn("echo ready; md5sum; touch /run/upload-ended")
    client.expect("ready\n")
    generator, digest = random.Random(2), hashlib.md5()

    with ThreadPoolExecutor(1) as pool:
        cloning = pool.submit(lambda: [guest.clone(how) for how in ("fork", "restore")])
        while not cloning.done():
            chunk = generator.randbytes(64 * KIB)
            client.send(chunk)
            digest.update(chunk)
    assert client.finish().split()[0].decode() == digest.hexdigest()
    for clone in cloning.result():
        clone.wait_until("[ -e /run/upload-ended ]")


@pytest.mark.weight(6)
def test_ram_and_disk_come_from_one_instant_and_siblings_share_neither(guest):
    loads = ("fsync", "depth-1")
    parent = guest.fork()
    start_loads(parent, *loads)
    family = [parent, *parent.fork_many(2)]
    for vm in family:
        vm.sh(f"echo {vm} >/var/owner; sync")
    for vm in family:
        assert vm.sh("echo 3 >/proc/sys/vm/drop_caches; cat /var/owner") == vm.id
        assert_loads_go_on(vm, *loads)
        assert_kernel_log_is_clean(vm)
        vm.do("stop")
        run("e2fsck", "-fn", vm.directory / "disk")


def test_pages_that_the_vmm_wrote_are_in_every_snapshot_though_one_failed(guest):
    vm = guest.fork()
    # The disk device fills the page cache of the files in /var, and vsock carries those in /run.
    make = "for n in 0 1 2; do head -c 2097152 /dev/urandom >/var/$n; done; md5sum /var/[012]"
    hashes = vm.sh(f"{make}; sync; echo 1 >/proc/sys/vm/drop_caches").split()[::2]
    paths = ["/var/0", "/var/1", "/var/2"]

    for number in range(3):
        data = random.Random(number).randbytes(MIB // 4)
        vm.sh(f"cat /var/{number} >/dev/null; cat >/run/{number}", stdin=data)
        paths.append(f"/run/{number}")
        hashes.append(hashlib.md5(data).hexdigest())
        if number == 1:
            with immutable(vm.store.path / "snapshots"):
                vm.store.refuses("snapshot", vm, "cache-1", saying=["cache-1"])
        else:
            vm.do("snapshot", f"cache-{number}")

    for each in (vm.restore("cache-2"), vm):
        assert each.exec("md5sum", *paths).out.split()[::2] == hashes


@pytest.mark.weight(5)
def test_the_disk_works_where_io_uring_is_forbidden(store, busybox):
    wrapper = Path(__file__).with_name("without_io_uring.py")
    run(sys.executable, wrapper, "vmctl", "daemon", "start", env=store.env)
    assert store.call("host.doctor")["io_uring"] is False
    assert_loads_survive_cloning(store.boot(busybox), "depth-64", "fsync")


@pytest.mark.timeout(3600 if LONG else 600)
@pytest.mark.weight(200 if LONG else 10)
def test_consecutive_forks_and_restores_under_disk_and_timer_load_lose_nothing(guest):
    loads = ("timers", "depth-1", "depth-64")
    vm = guest.fork()
    start_loads(vm, *loads)
    cycles = 100 if LONG else 4
    ways = itertools.islice(itertools.cycle(["fork", "restore"]), cycles)
    for cycle, clone in enumerate(lineage(vm, ways), 1):
        print("cycle", cycle)
        assert_loads_go_on(clone, *loads)
    assert_kernel_log_is_clean(clone)
    assert set(guest.store.ids()) == {guest.id, clone.id}
