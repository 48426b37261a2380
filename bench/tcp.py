"""TCP between the host and a Linux guest, beside Firecracker."""

import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from firecracker import Firecracker
from linux import FirecrackerLinux, VmforkLinux, build_root
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import DEADLINE_S, BenchError, Vmm

NAME = "tcp"
TITLE = "TCP between the host and a Linux guest"

ROUND_TRIPS = 200
COUNTER, SINK, SOURCE = 7, 9, 19
SERVERS = f"""
counter {COUNTER}
nc -ll -p {SINK} -e dd of=/dev/null bs=1M status=none >/dev/null 2>&1 &
nc -ll -p {SOURCE} -e dd if=/dev/zero bs=1M status=none >/dev/null 2>&1 &
until [ $(netstat -ltn | grep -c LISTEN) = 3 ]; do sleep 0.1; done
echo hello
"""


def connect(address: str, port: int) -> socket.socket:
    return socket.create_connection((address, port), DEADLINE_S)


def round_trip_ms(address: str) -> float:
    times = []
    with connect(address, COUNTER) as client:
        for _ in range(ROUND_TRIPS):
            start = time.perf_counter()
            client.sendall(b"\n")
            if not client.recv(256):
                raise BenchError(f"the server at {address} closed the connection")
            times.append(time.perf_counter() - start)
    return median(times) * 1000


def upload_ms(address: str, mib: int) -> float:
    block = bytes(1 << 20)
    with connect(address, SINK) as client:
        start = time.perf_counter()
        for _ in range(mib):
            client.sendall(block)
        client.shutdown(socket.SHUT_WR)
        # The guest closes once it has read all of it.
        client.recv(1)
        return (time.perf_counter() - start) * 1000


def download_ms(address: str, mib: int) -> float:
    block, left = bytearray(1 << 20), mib << 20
    with connect(address, SOURCE) as client:
        start = time.perf_counter()
        while left > 0:
            if not (size := client.recv_into(block)):
                raise BenchError(f"the server at {address} closed the connection")
            left -= size
        return (time.perf_counter() - start) * 1000


def play(address: str, mib: int) -> Sample:
    figures = {
        "round_trip_ms": round_trip_ms(address),
        "upload_ms_per_mib": upload_ms(address, mib) / mib,
        "download_ms_per_mib": download_ms(address, mib) / mib,
    }
    return Sample(figures)


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, _: Path) -> dict[str, Series]:
    root = build_root()
    with ExitStack() as stack:
        guests: dict[str, VmforkLinux | FirecrackerLinux] = {
            vmfork.name: VmforkLinux(vmfork, root, stack, networked=True)
        }
        for peer in peers:
            if isinstance(peer, Firecracker):
                guests[peer.name] = FirecrackerLinux(peer, root, stack, networked=True)
        print(f"{NAME}: {plan.samples + 1} rounds with {' and '.join(guests)}", file=sys.stderr)

        samples: dict[str, list[Sample]] = {name: [] for name in guests}
        for guest in guests.values():
            guest.run(["/bin/sh", "-c", SERVERS])
        for _round in range(plan.samples + 1):
            for name, guest in guests.items():
                samples[name].append(play(guest.address, plan.transfer_mib))
    return {name: Series(rest, first) for name, (first, *rest) in samples.items()}
