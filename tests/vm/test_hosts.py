"""What tests/hosts runs on each emulated host. Those are slow, so each test covers much."""

import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from checks import (
    assert_clock_is_right,
    assert_kernel_log_is_clean,
    assert_loads_go_on,
    start_loads,
)
from harness import KIB, LONG, MIB, WAYS_TO_CLONE, run
from networks import address_of, connect

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(7200 if LONG else 600)]


def boot(store, root, *options):
    return store.boot(root, "--cpus", 2, "--disk-size", "64M", *options)


def flags(text):
    lines = text.splitlines()
    return set(next(line for line in lines if line.startswith(("flags", "Features"))).split())


def test_every_kind_of_clone_keeps_registers_timers_and_clock(store, busybox_directory):
    loads = ("timers", "registers")
    vm = boot(store, busybox_directory)
    stateful = {"xsave", "avx2", "avx512f", "asimd", "sve", "paca"}
    vectors = flags(Path("/proc/cpuinfo").read_text()) & stateful
    assert vectors and vectors <= flags(vm.exec("cat", "/proc/cpuinfo").out)
    start_loads(vm, *loads)
    for how in WAYS_TO_CLONE * 3 if LONG else WAYS_TO_CLONE[:3]:
        original, vm = vm, vm.clone(how)
        if vm is not original:
            original.remove()
        assert_loads_go_on(vm, *loads)
    vm.do("hibernate")
    assert_loads_go_on(vm, *loads)
    assert_clock_is_right(vm)
    assert_kernel_log_is_clean(vm)


def echo(client, generator):
    data = generator.randbytes(32 * KIB)
    client.sendall(data)
    with client.makefile("rb") as reader:
        assert reader.read(len(data)) == data


def test_disk_and_network_load_on_two_cpus_survive_forks(store, busybox_directory):
    assert len(os.sched_getaffinity(0)) == 2
    rtc = Path("/sys/class/rtc/rtc0/since_epoch")
    loads, generator = ("timers", "depth-1", "depth-64"), random.Random(1)
    vm = boot(store, busybox_directory)
    vm.detach("nc", "-ll", "-p", 7, "-e", "cat")
    start_loads(vm, *loads)
    vm.wait_until("netstat -ltn | grep -q :7")

    rams = itertools.cycle([{}, {}, {"ram": "own"}])
    for cycle, ram in zip(range(100 if LONG else 3), rams, strict=False):
        print("fork", cycle)
        with connect(address_of(vm, 7)) as client, ThreadPoolExecutor(1) as pool:
            echo(client, generator)
            fork = pool.submit(vm.children, **ram)
            while not fork.done():
                echo(client, generator)
            echo(client, generator)
        assert_loads_go_on(vm, *loads)
        vm.remove()
        [vm] = fork.result()
        assert_loads_go_on(vm, *loads)
    assert_kernel_log_is_clean(vm)
    # The real-time clock is the real machine's, whatever the lab's kernel has made of its TSC.
    assert abs(time.time() - int(rtc.read_text())) < 3


def test_doctor_names_the_cgroup_lock_of_linux_6_1_until_it_is_cured(store):
    check = store.doctor_check("kernel")
    assert check["status"] == ("warning" if os.uname().release.startswith("6.1.") else "ok")
    run("mount", "-o", "remount,favordynmods", "/sys/fs/cgroup")
    assert store.doctor_check("kernel")["status"] == "ok"


def test_a_clone_keeps_the_data_that_seek_data_hides(store, busybox, scratch):
    """See file_find_data(). Past the file system come a hole, cold data, and a rewritten block."""

    def write(path, data, *offsets):
        with path.open("r+b") as file:
            for offset in offsets:
                os.pwrite(file.fileno(), data, hole + offset)

    image, hole = scratch / "image", busybox.stat().st_size // (8 * MIB) * 8 * MIB + 16 * MIB
    run("cp", busybox, image)
    os.truncate(image, hole + MIB)
    write(image, b"old", 32 * KIB, 512 * KIB)
    vm = store.boot(image)
    write(vm.directory / "disk", b"new", 512 * KIB)

    with (vm.fork().directory / "disk").open("rb") as disk:
        found = [os.pread(disk.fileno(), 3, hole + offset) for offset in (32 * KIB, 512 * KIB)]
    assert found == [b"old", b"new"]


def luggage(model):
    return Path(os.environ["VMFORK_LUGGAGE"], model)


def test_snapshots_leave_skylake(store, busybox_directory):
    for model in ("host", "x86-64-v3", "x86-64-v2"):
        vm = boot(store, busybox_directory, "--cpu-model", model)
        seen = flags(vm.exec("cat", "/proc/cpuinfo").out)
        assert ("avx512f" in seen) == (model == "host")
        assert ("avx2" in seen, "sse4_2" in seen) == (model != "x86-64-v2", True)
        start_loads(vm, "timers", "registers")
        vm.do("snapshot", model)
        vm.remove()
        store.vmctl("export", model, luggage(model))


def test_snapshots_arrive_on_haswell(store):
    store.refuses("import", luggage("host"), "host", saying=["avx512f", "--cpu-model x86-64-v3"])
    for model in ("x86-64-v3", "x86-64-v2"):
        store.vmctl("import", luggage(model), model)
        vm = store.run("--from", model)
        assert vm.inspect()["cpu_model"] == model
        assert_loads_go_on(vm, "timers", "registers")
        assert_loads_go_on(vm.fork(), "timers", "registers")
        assert_kernel_log_is_clean(vm)
        store.clear()
