"""A guest that lies, floods or dawdles harms nobody but itself."""

import pytest
from harness import MIB, private_memory, wait_for

pytestmark = pytest.mark.weight(2)


def turn_liar(vm, how):
    console = vm.console()
    vm.detach("liar", how)
    console.expect("liar: ready")
    console.send("go\n")
    console.expect("liar: listening")
    return console


def assert_can_be_managed(vm):
    vm.do("pause")
    vm.do("snapshot", "evidence")
    vm.do("resume")
    assert vm.state == "running"


def test_a_silent_agent_holds_up_only_the_calls_that_need_it(guest):
    vm = guest.fork()
    console = turn_liar(vm, "silence")
    waiting = vm.store.spawn("exec", vm, "true")
    console.expect("liar: listening")

    assert_can_be_managed(vm)
    vm.remove()
    assert waiting.wait() == 125


def test_an_agent_that_breaks_the_protocol_fails_the_call_and_no_more(guest, scratch):
    vm = guest.fork()
    turn_liar(vm, "size")
    assert "over the limit" in vm.exec("true", status=125).err
    vm.store.refuses("cp", f"{vm}:/etc", scratch / "copy", saying=["over the limit"])
    with vm.store.unchanged():
        vm.store.refuses("fork", vm, saying=["over the limit"])

    assert_can_be_managed(vm)
    assert "without a clean shutdown" in vm.do("stop").err


@pytest.mark.weight(4)
@pytest.mark.parametrize(("how", "cause"), [("stall", "stalled"), ("noise", "unexpected")])
def test_timeouts_do_not_rely_on_the_agent(guest, scratch, how, cause):
    vm = guest.fork()
    turn_liar(vm, how)
    assert "has not said" in vm.exec("true", flags=("--timeout", 1), status=124).err
    vm.store.refuses("cp", "--stall-timeout", 5, f"{vm}:/etc", scratch / "copy", saying=[cause])
    assert not any(scratch.iterdir())
    assert_can_be_managed(vm)


def test_a_flood_of_output_grows_neither_the_log_nor_the_vmm(store, busybox):
    vm = store.boot(busybox, "--", "cat", "/dev/zero")
    log = vm.directory / "log"
    wait_for(lambda: log.stat().st_size > 4 * MIB, "the flood to begin")
    before = private_memory(vm.pid)
    wait_for(lambda: log.stat().st_size > 32 * MIB, "the flood to go on")

    assert vm.sh("echo alive") == "alive"
    assert private_memory(vm.pid) < before + MIB
    vm.do("stop")
    assert log.stat().st_blocks * 512 < 12 * MIB


def test_a_slow_disk_starves_no_other_device(guest):
    parent = guest.fork("--ram", "borrowed")
    parent.sh("dd if=/dev/zero of=/large bs=1M count=64 oflag=direct; sync")
    # A reflink has nothing in the host's page cache, so this read takes minutes.
    vm = parent.fork()
    vm.do("update", "--io-bps", "256k")
    reader = vm.spawn("echo reading; dd if=/large of=/dev/null bs=64k iflag=direct")
    reader.expect("reading\n")

    for _ in range(5):
        assert vm.sh("echo alive") == "alive"
    assert reader.process.poll() is None
    vm.remove()
