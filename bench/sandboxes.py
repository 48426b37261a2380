"""Time to interactive: from asking the service for a sandbox to the end of its first command."""

import base64
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from firecracker import Firecracker
from http_client import HttpClient
from linux import COMMAND, MEMORY_MIB, OUTPUT, build_root
from linux_peers import FirecrackerLinux
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import DEADLINE_S, BenchError, Stopwatch, Vmm, await_idle_host, spawn

SEQUENCE, BURST = "sandbox", "sandbox-burst"
TITLES = {
    SEQUENCE: "a sandbox with a network and its first command, one after another",
    BURST: "the same, many at once",
}
POOLED, BARE, E2B = "vmfork-pool", "bare-exec", "vmfork-e2b"
TOKEN = "bench"

# What is timed. It returns its phases.
Job = Callable[[], dict[str, float]]
# Does what may be done ahead of one. The stack ends what that and the job make.
Side = Callable[[ExitStack], Job]


class Service:
    def __init__(self, vmfork: Vmfork, work: Path, size: int, stack: ExitStack) -> None:
        self._socket = str(work / "sandboxd.sock")
        (work / "tokens").write_text(TOKEN)
        options = {"listen": self._socket, "token-file": work / "tokens", "store": vmfork.store}
        # No probe is to fall into another side's turn.
        options |= {"probe-interval": "24h", "client-timeout": "24h"}
        command = ["vmfork-sandboxd", *(f"--{key}={value}" for key, value in options.items())]
        log = spawn(stack, command, stderr=subprocess.PIPE).stderr
        assert log
        if b"listening" not in (line := log.readline()):
            raise BenchError(line.decode())

        self._api = self._connect(stack)
        spec = {"rootfs": str(build_root()), "memory": MEMORY_MIB << 20, "network": "nat"}
        for name, pool in ("direct", 0), ("pooled", size):
            self._api.call("POST", "/v1/templates", name=name, pool=pool, ready=COMMAND, **spec)
            stack.callback(self._api.call, "DELETE", f"/v1/templates/{name}")
        stack.callback(self._drain, vmfork)
        self._running = [self._create(self._api, "direct", stack) for _ in range(size)]
        for sandbox in self._running:
            self._exec(self._api, sandbox, ["sh", "-c", "ping -c1 192.0.0.1 >&2 && echo hello"])

    def settle(self) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while (pool := self._api.call("GET", "/v1/templates/pooled"))["ready"] != pool["pool"]:
            if time.monotonic() > deadline:
                raise BenchError(f"the pool does not fill: {json.dumps(pool)}")
            time.sleep(0.1)

    def prepare_new(self, template: str, stack: ExitStack) -> Job:
        api = self._connect(stack)

        def job() -> dict[str, float]:
            watch = Stopwatch()
            sandbox = self._create(api, template, stack)
            watch.lap("create")
            self._exec(api, sandbox, COMMAND)
            watch.lap("exec")
            return watch.laps

        return job

    def prepare_e2b(self, stack: ExitStack) -> Job:
        api = self._connect(stack)
        start = json.dumps({"process": {"cmd": COMMAND[0], "args": COMMAND[1:]}, "stdin": False})
        envelope = len(start).to_bytes(5, "big") + start.encode()

        def job() -> dict[str, float]:
            watch = Stopwatch()
            sandbox = api.call("POST", "/v2/sandboxes", templateID="direct", timeout=86_400)
            stack.callback(api.call, "DELETE", f"/sandboxes/{sandbox['sandboxID']}")
            watch.lap("create")
            headers = f"E2b-Sandbox-Id: {sandbox['sandboxID']}\r\n"
            headers += f"X-Access-Token: {sandbox['envdAccessToken']}\r\n"
            headers += "Content-Type: application/connect+json\r\n"
            reply = api.stream("/process.Process/Start", headers, envelope)
            if base64.b64encode(OUTPUT) not in reply:
                raise BenchError(f"a sandbox's command gave {reply!r}")
            watch.lap("exec")
            return watch.laps

        return job

    def prepare_bare(self, stack: ExitStack) -> Job:
        api, sandbox = self._connect(stack), self._running.pop()
        stack.callback(self._running.append, sandbox)

        def job() -> dict[str, float]:
            self._exec(api, sandbox, COMMAND)
            return {}

        return job

    def _connect(self, stack: ExitStack) -> HttpClient:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(self._socket)
        headers = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nX-API-Key: {TOKEN}\r\n"
        api = HttpClient("vmfork-sandboxd", connection, headers)
        api.call("GET", "/healthz")
        return api

    def _create(self, api: HttpClient, template: str, stack: ExitStack) -> str:
        sandbox = api.call("POST", "/v1/sandboxes", template=template, ttl_ms=86_400_000)
        path = f"/v1/sandboxes/{sandbox['id']}"
        stack.callback(api.call, "DELETE", path)
        if sandbox["from_pool"] != (template == "pooled"):
            raise BenchError(f"a sandbox came by the wrong way: {json.dumps(sandbox)}")
        return path

    def _exec(self, api: HttpClient, sandbox: str, command: list[str]) -> None:
        output = api.call("POST", f"{sandbox}/exec", command=command)
        if output["exit_code"] or output["stdout"] != OUTPUT.decode():
            raise BenchError(f"a sandbox's command gave {json.dumps(output)}")

    def _drain(self, vmfork: Vmfork) -> None:
        self._api.call("PATCH", "/v1/templates/pooled", pool=0)
        deadline = time.monotonic() + DEADLINE_S
        while vmfork.call("vm.list", all=True)["vms"] and time.monotonic() < deadline:
            time.sleep(0.1)


def play(side: Side, count: int, plan: Plan) -> list[Sample]:
    """Every job's clock starts at the same instant."""
    with ExitStack() as stack, ThreadPoolExecutor(count) as threads:
        jobs = [side(stack) for _ in range(count)]
        time.sleep(plan.tail_s)
        began: list[float] = []
        barrier = threading.Barrier(count, lambda: began.append(time.perf_counter()))

        def run(job: Job) -> Sample:
            barrier.wait()
            phases = job()
            return Sample({"interactive_ms": (time.perf_counter() - began[0]) * 1000}, phases)

        return list(threads.map(run, jobs))


def measure(
    name: str, vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path
) -> dict[str, Series]:
    count = plan.sandboxes_at_once if name == BURST else 1
    # The first burst counts, and the first of a sequence is its warm-up.
    rounds = plan.sandboxes // count + (name == SEQUENCE)

    with ExitStack() as stack:
        service = Service(vmfork, work, count, stack)
        sides: dict[str, Side] = {
            vmfork.name: partial(service.prepare_new, "direct"),
            POOLED: partial(service.prepare_new, "pooled"),
            BARE: service.prepare_bare,
        }
        if name == SEQUENCE:
            sides[E2B] = service.prepare_e2b
        for peer in peers:
            if isinstance(peer, Firecracker):
                guest = FirecrackerLinux(peer, build_root(), stack)
                guest.boot()
                sides[peer.name] = guest.prepare_child
        print(f"{name}: {rounds} rounds with {', '.join(sides)}", file=sys.stderr)

        results = {side: Series() for side in sides}
        for number in range(rounds):
            for side, series in results.items():
                service.settle()
                await_idle_host(plan.settle_s)
                samples = play(sides[side], count, plan)
                if number or name == BURST:
                    series.samples += samples
                else:
                    series.warm_up = samples[0]
    return results
