"""Stores on XFS, btrfs and ext4, and vmctl store create."""

import ctypes
import mmap
import os
import sys

import pytest
from checks import assert_forks_apart, assert_loads_go_on, start_loads
from harness import GIB, MIB, ROOT, WAYS_TO_CLONE, Store, run, store_on
from probe import Probe, start_load, start_probe


@pytest.fixture
def store(request, scratch):
    with store_on(request.param, scratch) as store:
        yield store


def on(*filesystems):
    return pytest.mark.parametrize("store", filesystems, indirect=True)


@pytest.mark.probe
@on("xfs", "btrfs", "ext4")
def test_memory_under_load_survives_every_way_to_clone(store, probe):
    start_load(probe)
    vm = probe
    for generation, how in enumerate(WAYS_TO_CLONE, 1):
        vm = vm.clone(how)
        vm.tell("verify")
        assert vm.count() == generation
    probe.tell("verify")
    assert probe.count() == 1


@pytest.mark.probe
@on("xfs", "btrfs")
def test_a_store_with_reflinks_uses_them_silently(store, probe):
    assert store.call("host.doctor")["reflink"] is True
    assert store.json("fork", "--require-reflink", probe)["clone"] == "reflink"
    assert store.json("snapshot", "--require-reflink", probe, "point")["clone"] == "reflink"
    assert probe.do("fork").err == ""


@pytest.mark.probe
@on("ext4")
def test_a_store_without_reflinks_copies_sparsely_and_names_the_cure(store):
    parent = start_probe(store, memory="1G")
    assert store.call("host.doctor")["reflink"] is False
    result = parent.do("fork")
    assert "vmctl store create" in result.err
    child = Probe(store, result.out)
    assert child.count() == 1
    assert (child.directory / "ram").stat().st_blocks * 512 < 100 * MIB
    assert store.json("fork", parent)["clone"] == "copy"


@pytest.mark.probe
@on("ext4")
def test_require_reflink_refuses_to_copy(store, probe):
    probe.do("snapshot", "point")
    probe.count()
    commands = [
        ("fork", probe),
        ("snapshot", probe, "another"),
        ("rollback", probe, "point"),
        ("run", "-d", "--from", "point"),
    ]
    with store.unchanged():
        for command, *arguments in commands:
            store.refuses(command, "--require-reflink", *arguments, saying=["reflink"])
    assert probe.count() == 2


@pytest.mark.weight(5)
@on("btrfs", "ext4")
def test_linux_forks_under_disk_load(store, busybox):
    parent = store.boot(busybox)
    start_loads(parent, "depth-1")
    child = assert_forks_apart(parent)
    parent.remove()
    assert_loads_go_on(child, "depth-1")


@pytest.mark.probe
def test_store_create_makes_a_store_with_reflinks_and_never_a_second_over_it(scratch):
    store = Store(scratch / "made")
    try:
        with store:
            store.vmctl("store", "create", store.path, "--size", "1G")
            usage = os.statvfs(store.path)
            assert 0.8 * GIB < usage.f_blocks * usage.f_frsize <= GIB
            parent = start_probe(store)
            assert parent.fork("--require-reflink").count() == 1

            with store.unchanged():
                store.vmctl("store", "create", store.path, "--size", "2G", status=None)
            assert parent.count() == 1
    finally:
        if store.path.is_mount():
            run("umount", "--lazy", store.path)


@pytest.mark.probe
@pytest.mark.parametrize("size", ["1M", "lots"])
def test_store_create_refuses_an_impossible_size_and_leaves_nothing(scratch, size):
    store = Store(scratch / "made")
    store.refuses("store", "create", store.path, "--size", size, saying=["size"])
    assert list(scratch.iterdir()) == []


def dirty_bytes(path):
    """With those being written back. Debian 12's Linux has no cachestat(2)."""
    frame_mask, dirty_or_writeback = (1 << 55) - 1, 1 << 4 | 1 << 8

    def word(file, index):
        return int.from_bytes(os.pread(file.fileno(), 8, 8 * index), sys.byteorder)

    with (
        path.open() as file,
        mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as pages,
        open("/proc/self/pagemap") as pagemap,
        open("/proc/kpageflags") as flags,
    ):
        first = ctypes.addressof(ctypes.c_char.from_buffer(pages)) // 4096
        count = len(pages[::4096])  # Which maps each.
        frames = [word(pagemap, first + page) & frame_mask for page in range(count)]
        assert any(frames)
        return 4096 * sum(bool(word(flags, frame) & dirty_or_writeback) for frame in frames)


@pytest.mark.probe
@on("xfs", "btrfs")
@pytest.mark.parametrize("io_uring", [True, False])
def test_little_of_a_disk_is_left_for_a_fork_to_write_back(store, scratch, io_uring):
    if not io_uring:
        run(
            sys.executable,
            ROOT / "tests/vm/without_io_uring.py",
            "vmctl",
            "daemon",
            "start",
            env=store.env,
        )
    run("mke2fs", "-qF", "-t", "ext4", scratch / "disk", "64M")
    vm = start_probe(store, "--rootfs", scratch / "disk")
    vm.tell("fill 48 1")
    vm.tell(f"disk-write 0 {48 * MIB} {16 * MIB}")
    assert dirty_bytes(vm.directory / "disk") <= 10 * MIB
    assert vm.fork().number(f"disk-sum 0 {48 * MIB}") == vm.number(f"disk-sum 0 {48 * MIB}")
