"""Connections to the agent: across clones, in parallel, and under back-pressure."""

import hashlib
import random
import struct

import pytest
from harness import KIB, LONG, MIB, WAYS_TO_CLONE

# From src/wire/agent_protocol.h.
STDIN, STDOUT, STDIN_ACK, EXIT = 48, 64, 66, 67
MAX_PAYLOAD, STDIN_WINDOW = 64 * KIB, 256 * KIB

DATA = random.Random(1).randbytes(MIB)


def assert_parallel_execs_work(vm):
    clients = [vm.spawn("cat") for _ in range(20)]
    for number, client in enumerate(clients):
        client.send(f"{number}\n")
    # Each answers before any ends, so all twenty connections are open at once.
    for number, client in enumerate(clients):
        assert int(client.expect(r"\d+\n")[0]) == number
    assert [client.finish() for client in clients] == [b""] * 20


@pytest.mark.weight(2)
@pytest.mark.parametrize("how", WAYS_TO_CLONE)
def test_twenty_parallel_execs_work_right_after_cloning(guest, how):
    vm = guest.fork()
    for _ in range(5 if LONG else 1):
        # A connection for the clone to inherit, whose port a new one might reuse.
        vm.spawn("echo ready; cat").expect("ready")
        vm = vm.clone(how)
        assert_parallel_execs_work(vm)


def test_twenty_parallel_execs_work_right_after_resuming(guest):
    guest.do("pause")
    guest.do("resume")
    assert_parallel_execs_work(guest)


@pytest.mark.parametrize("how", ["fork", "restore"])
def test_a_connection_goes_on_in_the_original_and_closes_in_the_clone(guest, how):
    client = guest.spawn(f"cat; touch /run/closed-{how}")
    client.send("before\n")
    client.expect("before\n")

    guest.clone(how).wait_until(f"[ -e /run/closed-{how} ]")
    guest.sh(f"[ ! -e /run/closed-{how} ]")
    client.send("after\n")
    assert client.finish() == b"after\n"


def test_a_rollback_fails_the_execs_that_were_open(guest):
    vm = guest.fork()
    vm.do("snapshot", "earlier")
    client = vm.spawn("echo ready; cat")
    client.expect("ready")
    vm.do("rollback", "earlier")
    assert client.wait() == 125


def test_output_held_up_by_its_reader_survives_a_fork_and_stalls_no_one(guest):
    client = guest.spawn("seq 300000")
    first = client.read(1)
    assert guest.sh("echo parent") == "parent"
    assert guest.fork().sh("echo child") == "child"
    expected = "".join(f"{number}\n" for number in range(1, 300_001)).encode()
    assert first + client.finish() == expected


def read_frame(stream):
    kind, size = struct.unpack("<II", stream.read(8))
    return kind, stream.read(size)


def write_frame(connection, payload):
    """In a single write, which is how the sizes under test reach the VMM."""
    connection.sendall(struct.pack("<II", STDIN, len(payload)) + payload)


def upload(vm, script, data, write_size):
    """Runs a script with `data` as input, in writes of `write_size` bytes. Returns its output."""
    command = ["sh", "-c", script]
    stream = vm.store.connect().open("vm.exec", vm=vm.id, command=command, stdin=True)
    payload_size = write_size - 8
    pending = [data[start : start + payload_size] for start in range(0, len(data), payload_size)]
    pending.append(b"")
    window, output = STDIN_WINDOW, b""

    with stream.as_socket() as connection:
        while True:
            while pending and len(pending[0]) <= window:
                window -= len(pending[0])
                write_frame(connection, pending.pop(0))
            kind, payload = read_frame(stream)
            if kind == STDIN_ACK:
                window += int.from_bytes(payload, "little")
            elif kind == STDOUT:
                output += payload
            else:
                assert (kind, payload) == (EXIT, bytes(8))
                return output.decode()


@pytest.mark.weight(0.5)
@pytest.mark.parametrize("size", [32767, 32769, 65536])
def test_writes_of_awkward_sizes_reach_a_slow_reader_in_the_guest(guest, size):
    output = upload(guest, "dd bs=1000 2>/dev/null | md5sum", DATA, size)
    assert output.split()[0] == hashlib.md5(DATA).hexdigest()


def test_small_writes_reach_a_sleeping_reader_in_the_guest(guest):
    data = DATA[: 2 * STDIN_WINDOW]
    output = upload(guest, "sleep 2; md5sum", data, 200)
    assert output.split()[0] == hashlib.md5(data).hexdigest()


@pytest.mark.weight(0.7)
@pytest.mark.parametrize("size", [200, 32767, 32769, 65536])
def test_writes_of_awkward_sizes_reach_a_reader_on_the_host_that_falls_behind(guest, size):
    guest.sh("cat >/run/data", stdin=DATA)
    command = ["dd", "if=/run/data", f"bs={size}", "status=none"]
    stream = guest.store.connect().open("vm.exec", vm=guest.id, command=command)
    output = b""
    for frames in range(MIB + 1):
        if frames < 4:
            # Meanwhile the buffers on the way fill up, which must not hold up another connection.
            guest.exec("true")
        kind, payload = read_frame(stream)
        if kind != STDOUT:
            break
        assert len(payload) <= MAX_PAYLOAD
        output += payload
    assert (kind, payload) == (EXIT, bytes(8))
    assert output == DATA
