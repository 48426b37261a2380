"""Kernels, sizes and devices, each booted and then forked."""

import os
import re

import pytest
from checks import (
    assert_clock_is_right,
    assert_forks_apart,
    assert_kernel_log_is_clean,
    assert_loads_go_on,
    start_loads,
)
from harness import GIB, KIB, MIB, immutable, program, run

pytestmark = pytest.mark.weight(3)


@pytest.mark.weight(8)
def test_debians_cloud_kernel_boots_and_forks(store, busybox, cloud_kernel):
    parent = store.boot(busybox, *cloud_kernel, "--cpus", 2, memory="256M")
    assert "cloud" in parent.exec("uname", "-r").out
    start_loads(parent, "timers", "depth-1")
    child = assert_forks_apart(parent)
    parent.remove()
    assert_loads_go_on(child, "timers", "depth-1")
    assert_clock_is_right(child)
    assert_kernel_log_is_clean(child)
    child.do("stop")
    assert child.state == "stopped"


@pytest.mark.x86
def test_our_bzimage_boots_with_more_arguments_and_forks(store, busybox):
    kernel = program("vmforkd").with_name("bzImage")
    child = assert_forks_apart(store.boot(busybox, "--kernel", kernel, append="colour=green"))
    assert "colour=green" in child.sh("cat /proc/cmdline").split()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("cpus", [4, pytest.param(32, marks=pytest.mark.long)])
def test_every_vcpu_comes_up_and_ticks_in_a_child(store, busybox, cpus):
    parent = store.boot(busybox, "--cpus", cpus, memory="256M", deadline=600)
    assert int(parent.exec("nproc").out) == cpus
    start_loads(parent, "timers")
    child = parent.fork()
    parent.remove()
    assert_loads_go_on(child, "timers")


@pytest.mark.weight(8)
def test_a_5_gib_guest_keeps_its_high_memory_in_clones(store, busybox):
    parent = store.boot(busybox, memory="5G")
    total = int(parent.sh("grep MemTotal /proc/meminfo").split()[1]) * KIB
    assert 4.7 * GIB < total <= 5 * GIB

    # Linux allocates from above 4 GiB first, so that is where the VMM's reads and writes land.
    digest = parent.sh(
        "head -c 4194304 /dev/urandom | tee /var/data | md5sum; sync;"
        "echo 1 >/proc/sys/vm/drop_caches; cp /var/data /run/data"
    ).split()[0]
    for how in ("fork", "restore"):
        clone = parent.clone(how)
        assert clone.sh("md5sum /var/data /run/data").split()[::2] == [digest] * 2
        clone.remove()


def test_virtio_rng_gives_each_vm_its_own_bytes(store, busybox):
    parent = store.boot(busybox)
    assert parent.sh("cat /sys/class/misc/hw_random/rng_current").startswith("virtio_rng")
    # The start may have been in the driver's buffer at the fork.
    draws = [
        vm.exec("head", "-c", 1024, "/dev/hwrng").stdout[512:] for vm in (parent.fork(), parent)
    ]
    assert all(len(set(draw)) > 128 for draw in draws)
    assert draws[0] != draws[1]


def test_the_selftest_passes_and_leaves_nothing(store):
    with store.unchanged():
        report = store.json("doctor", "--selftest")
    checks = {check["name"]: check for check in report["checks"]}
    steps = ("boot", "fork-own", "fork-borrowed", "hibernate", "apart")
    assert [checks[name]["status"] for name in steps] == ["ok"] * 5
    assert os.uname().release in checks["host"]["detail"]


def test_the_selftest_names_the_step_that_fails(store):
    store.vmctl("daemon", "start")
    with immutable(store.path / "tmp"):
        result = store.vmctl("doctor", "--selftest", status=1)
    assert re.search(r"^boot +error +.*not permitted", result.out.splitlines()[-1])


def disk_sizes(vm):
    """Of the device and of its filesystem."""
    device, blocks, size = vm.sh("blockdev --getsize64 /dev/vda; stat -fc '%b %S' /").split()
    return int(device), int(blocks) * int(size)


def test_a_directory_becomes_a_disk_of_the_chosen_size(store, busybox_directory):
    (busybox_directory / "etc/motd").write_text("from the host")
    vm = store.boot(busybox_directory, "--disk-size", "300M")
    assert vm.sh("cat /etc/motd; echo changed >/etc/motd; sync") == "from the host"
    assert vm.sh("stat -c %u:%g /home/app") == "1000:1000"
    device, filesystem = disk_sizes(vm)
    assert 200 * MIB < filesystem <= device == 300 * MIB
    assert (busybox_directory / "etc/motd").read_text() == "from the host"


def test_an_ext4_file_grows_to_the_chosen_size_and_is_itself_untouched(store, busybox):
    before = busybox.stat()
    vm = store.boot(busybox, "--disk-size", "1G")
    device, filesystem = disk_sizes(vm)
    assert 800 * MIB < filesystem <= device == GIB
    vm.sh("touch /written; sync")
    assert (busybox.stat().st_size, busybox.stat().st_mtime) == (before.st_size, before.st_mtime)
    assert "written" not in run("debugfs", "-R", "ls /", busybox).out


# Reads the 32-bit clock, and exits with that call's result plus 42.
I386_PROGRAM = b"""
    .globl _start
    _start: mov $265, %eax; xor %ebx, %ebx; lea -8(%esp), %ecx; int $0x80
    lea 42(%eax), %ebx; mov $1, %eax; int $0x80
"""


@pytest.mark.x86
def test_a_32_bit_program_runs(guest, scratch):
    run("as", "--32", "-o", scratch / "a.o", stdin=I386_PROGRAM)
    run("ld", "-m", "elf_i386", "-o", scratch / "a", scratch / "a.o")
    guest.store.vmctl("cp", scratch / "a", f"{guest}:/run/a")
    guest.exec("/run/a", status=42)
