"""A default fork of Redis under a write load, beside Firecracker's diff snapshot."""

import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event

from firecracker import Firecracker
from linux import VmforkLinux, build_root
from linux_peers import FirecrackerLinux
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import BenchError, Vmm

NAME = "redis"
TITLE = "default forks of Linux, whose Redis is under a write load"

PORT = 6379
PING_GAP_S = 0.01
START = """
redis-server --protected-mode no --save '' --daemonize yes >/dev/null
until redis-cli ping >/dev/null 2>&1; do sleep 0.1; done
redis-benchmark -l -q -c 1 -P 16 -t set -r 20000 -d 1000 >/dev/null 2>&1 &
echo hello
"""


def ping(client: socket.socket) -> None:
    client.sendall(b"PING\r\n")
    if (reply := client.recv(64)) != b"+PONG\r\n":
        raise BenchError(f"Redis answered a ping with {reply!r}")


def worst_ping_ms(client: socket.socket, stop: Event) -> float:
    worst = 0.0
    while True:
        began = time.perf_counter()
        ping(client)
        worst = max(worst, time.perf_counter() - began)
        if stop.wait(PING_GAP_S):
            return worst * 1000


def play(parent: VmforkLinux | FirecrackerLinux, plan: Plan) -> Sample:
    """The child goes at the end of the round, because it carries on the load."""
    with ExitStack() as stack, parent.dial(PORT) as client, ThreadPoolExecutor(1) as thread:
        fork = parent.prepare_fork(stack)
        time.sleep(plan.lead_s)
        stop = Event()
        worst = thread.submit(worst_ping_ms, client, stop)
        try:
            began = time.perf_counter()
            with fork()(PORT) as child:
                ping(child)
            reply_ms = (time.perf_counter() - began) * 1000
            time.sleep(plan.tail_s)
        finally:
            stop.set()
        figures = {"first_output_ms": reply_ms, "worst_latency_ms": worst.result()}
        return Sample(figures, dict(parent.phases))


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, _: Path) -> dict[str, Series]:
    """One side at a time, because each parent keeps a CPU busy."""
    results, root = {}, build_root("debian")
    sides: list[Vmm] = [vmfork, *(peer for peer in peers if isinstance(peer, Firecracker))]
    for vmm in sides:
        print(f"{NAME}: {plan.samples + 1} rounds with {vmm.name}", file=sys.stderr)
        with ExitStack() as stack:
            parent = (
                FirecrackerLinux(vmm, root, stack, takes_diffs=True)
                if isinstance(vmm, Firecracker)
                else VmforkLinux(vmfork, root, stack)
            )
            parent.boot()
            parent.run(["/bin/sh", "-c", START])
            samples = [play(parent, plan) for _ in range(plan.samples + 1)]
        results[vmm.name] = Series(samples[1:], samples[0])
    return results
