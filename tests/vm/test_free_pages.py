"""Memory that a Linux guest frees goes back to the host, and nothing else does."""

import pytest
from checks import assert_kernel_log_is_clean, assert_loads_go_on, start_loads
from harness import LONG, MIB, wait_for

BALLAST = 48 * MIB
# The guest keeps a few free blocks at hand.
GIVEN_BACK = BALLAST // 2

# The guest reports only whole free blocks of 2 MiB. Small pages would fill the gaps between
# those first, and how much of the ballast could go back would depend on the guest's past.
MOUNT = "mount -t tmpfs -o huge=always ballast /dev/shm"
KEEP = "head -c 4194304 /dev/urandom >/run/kept; md5sum /run/kept >/run/sums"
FILL = f"dd if=/dev/zero of=/dev/shm/ballast bs=1M count={BALLAST // MIB}"


def held(vm, ram):
    """The host's bytes that this VM alone has a use for."""
    if ram == "own":
        return (vm.directory / "ram").stat().st_blocks * 512
    return sum(mapping["Anonymous"] for mapping in vm.mappings())


@pytest.mark.weight(6)
@pytest.mark.parametrize("ram", ["own", "borrowed"])
def test_freed_memory_goes_back_and_data_survives_that_and_forks(store, busybox, ram):
    vm = store.boot(busybox, "--ram", ram, memory="256M")
    vm.sh(f"{MOUNT}; {KEEP}; {FILL}")
    full = held(vm, ram)
    assert full > BALLAST
    vm.sh("rm /dev/shm/ballast")
    wait_for(lambda: held(vm, ram) < full - GIVEN_BACK, "the memory to go back")

    # Pages that were given back are used again, then frozen, then freed, and the fork comes as
    # soon as their reports begin.
    vm.sh(f"{FILL}; cp /run/kept /run/again; md5sum /run/again >>/run/sums")
    start_loads(vm, "depth-1")
    family = [vm, vm.fork("--ram", ram, "--paused")]
    vm.sh(FILL)
    full = held(vm, ram)
    vm.sh("rm /dev/shm/ballast")
    wait_for(lambda: held(vm, ram) < full - 4 * MIB, "the reports to begin")
    family += vm.children(ram=ram, paused=True)
    vm.sh("md5sum -c /run/sums")
    # Its load would starve the others of the lab's one CPU.
    vm.do("pause")

    for each in family if LONG else family[-1:]:
        each.do("resume")
        each.sh(f"{FILL}; md5sum -c /run/sums")
        full = held(each, ram)
        each.sh("rm /dev/shm/ballast")
        wait_for(lambda: held(each, ram) < full - GIVEN_BACK, "more reports")  # noqa: B023
        each.sh("md5sum -c /run/sums")
        assert_loads_go_on(each, "depth-1")
        assert_kernel_log_is_clean(each)
        each.remove()
