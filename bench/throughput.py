"""What a Linux guest's devices carry: its disk, TCP and vsock with the host, and commands."""

import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import agent
from linux import COMMAND, Linux, await_output, build_root
from linux_peers import prepare
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import BenchError, Vmm

NAME = "io"
TITLE = "a Linux guest's disk, TCP, vsock and commands"

ROUND_TRIPS = 100
COMMANDS = 15
COUNTER, SINK, SOURCE = 7, 9, 19
SERVERS = f"""
counter {COUNTER}
nc -ll -p {SINK} -e dd of=/dev/null bs=1M status=none >/dev/null 2>&1 &
nc -ll -p {SOURCE} -e dd if=/dev/zero bs=1M status=none >/dev/null 2>&1 &
until [ $(netstat -ltn | grep -c LISTEN) = 3 ]; do sleep 0.1; done
echo hello
"""


def time_ms(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def dd(arguments: str) -> list[str]:
    return ["/bin/sh", "-c", f"dd status=none bs=1M {arguments} && echo hello"]


def receive(client: socket.socket, buffer: bytearray) -> int:
    if not (size := client.recv_into(buffer)):
        raise BenchError("the guest's server closed the connection")
    return size


def round_trip(client: socket.socket) -> None:
    client.sendall(b"\n")
    receive(client, bytearray(256))


def disk_write(guest: Linux, mib: int) -> None:
    guest.run(dd(f"if=/dev/zero of=/var/data count={mib} oflag=direct conv=notrunc"))


def disk_read(guest: Linux, mib: int) -> None:
    guest.run(dd(f"if=/var/data of=/dev/null count={mib} iflag=direct"))


def tcp_in(guest: Linux, mib: int) -> None:
    block = bytes(1 << 20)
    with guest.dial(SINK) as client:
        for _ in range(mib):
            client.sendall(block)
        client.shutdown(socket.SHUT_WR)
        # The guest closes once it has read all of it.
        client.recv(1)


def tcp_out(guest: Linux, mib: int) -> None:
    block, left = bytearray(1 << 20), mib << 20
    with guest.dial(SOURCE) as client:
        while left > 0:
            left -= receive(client, block)


def vsock_in(guest: Linux, mib: int) -> None:
    stream = guest.start(dd("of=/dev/null"), stdin=True)
    agent.feed(stream, mib << 20)
    await_output(stream)


def vsock_out(guest: Linux, mib: int) -> None:
    with guest.start(["/bin/dd", "status=none", "if=/dev/zero", "bs=1M", f"count={mib}"]) as stream:
        agent.drain(stream, mib << 20)


def play(guest: Linux, mib: int) -> Sample:
    figures = {
        f"{move.__name__}_ms_per_mib": time_ms(partial(move, guest, mib)) / mib
        for move in (disk_write, disk_read, tcp_in, tcp_out, vsock_in, vsock_out)
    }
    with guest.dial(COUNTER) as client:
        trips = [time_ms(partial(round_trip, client)) for _ in range(ROUND_TRIPS)]
    commands = [time_ms(partial(guest.run, COMMAND)) for _ in range(COMMANDS)]
    return Sample(figures | {"round_trip_ms": median(trips), "exec_ms": median(commands)})


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, _: Path) -> dict[str, Series]:
    with ExitStack() as stack:
        guests = {vmm.name: prepare(vmm, build_root(), stack) for vmm in (vmfork, *peers)}
        print(f"{NAME}: {plan.samples + 1} rounds with {' and '.join(guests)}", file=sys.stderr)

        samples: dict[str, list[Sample]] = {name: [] for name in guests}
        for guest in guests.values():
            guest.boot()
            guest.run(["/bin/sh", "-c", SERVERS])
        for _round in range(plan.samples + 1):
            for name, guest in guests.items():
                samples[name].append(play(guest, plan.transfer_mib))
    return {name: Series(rest, first) for name, (first, *rest) in samples.items()}
