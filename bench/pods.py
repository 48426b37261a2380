"""A web app under containerd, from a pushed snapshot and under runc; and what a push sends."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from linux import await_output, build_root
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import DEADLINE_S, BenchError, Vmm, await_idle_host, first_line, spawn

NAME = "pod"
TITLE = "a container of a web app, from `ctr run` to its first answer"
RUNC, PUSH = "runc", "push"

WRITTEN_MIB = 16
MEMORY_MIB = 256
REGISTRY = "127.0.0.1", 5000
REFERENCE = "{}:{}/app".format(*REGISTRY)
POD = "10.88.0.2"
APPS = {
    "python": ["/usr/bin/python3", "-m", "http.server", "-d", "/etc", "80"],
    "busybox": ["/bin/httpd", "-f", "-h", "/etc"],
}
# The namespace has no route to a name server, so the app's lookup of its own name fails at once.
NETWORK = f"""ip netns add pod
ip link add pod up type veth peer eth0 netns pod
ip addr add 10.88.0.1/24 dev pod
ip -n pod addr add {POD}/24 dev eth0
ip -n pod link set eth0 up"""


def await_success(attempt: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while time.monotonic() < deadline:
        with suppress(OSError):
            attempt()
            return
        time.sleep(0.05)
    raise BenchError(f"a server did not answer in {DEADLINE_S} s")


def fetch(address: str) -> None:
    connection = http.client.HTTPConnection(address, timeout=DEADLINE_S)
    connection.request("GET", "/passwd")
    if b"root" not in connection.getresponse().read():
        raise BenchError("the app gave a wrong answer")
    connection.close()


def start_servers(vmfork: Vmfork, work: Path, stack: ExitStack) -> None:
    (work / "registry.yaml").write_text(
        f"version: 0.1\nhttp: {{addr: '{REFERENCE.partition('/')[0]}'}}\n"
        f"storage: {{filesystem: {{rootdirectory: {work}/registry}}}}\n"
    )
    (work / "containerd.toml").write_text(
        f'version = 2\nroot = "{work}/containerd"\ngrpc.address = "{work}/containerd.sock"\n'
        'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
    )
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    env = os.environ | {"VMFORK_STORE": str(vmfork.store)}
    spawn(stack, ["docker-registry", "serve", f"{work}/registry.yaml"], **options)
    spawn(stack, ["containerd", "--config", f"{work}/containerd.toml"], env=env, **options)
    await_success(lambda: socket.create_connection(REGISTRY).close())
    await_success((work / "containerd.sock").stat)


def push_twice(vmfork: Vmfork, root: Path, app: list[str], work: Path) -> Sample:
    """Counts what the registry stores."""
    figures = {"written_mib": float(WRITTEN_MIB)}
    write = f"head -c {WRITTEN_MIB << 20} /dev/urandom >/dev/shm/noise; echo hello"
    stored = 0
    with ExitStack() as stack:
        # Its lookup of its own name is then refused at once too.
        machine = {"rootfs": str(root), "memory": MEMORY_MIB << 20, "network": "restricted"}
        vm = vmfork.call("vm.run", **machine, command=app)
        vmfork.remove_later([vm["id"]], stack)
        await_success(lambda: fetch(vm["ip"]))
        for tag in "first", "next":
            vmfork.call("vm.snapshot", vm=vm["id"], name=tag)
            vmfork.call_later(stack, "snapshot.remove", name=tag)
            began = time.perf_counter()
            vmfork.call("snapshot.push", name=tag, reference=f"{REFERENCE}:{tag}")
            figures[f"{tag}_ms"] = (time.perf_counter() - began) * 1000
            before = stored
            stored = sum(blob.stat().st_size for blob in work.glob("registry/**/data"))
            figures[f"{tag}_mib"] = (stored - before) / 2**20
            await_output(vmfork.open_stream("vm.exec", vm=vm["id"], command=["sh", "-c", write]))
    return Sample(figures)


def start(work: Path, options: list[str], app: list[str]) -> Sample:
    ctr = ["ctr", "--address", f"{work}/containerd.sock"]
    place = ["--with-ns", "network:/run/netns/pod", "--memory-limit", MEMORY_MIB << 20]
    with ExitStack() as stack:
        first_line("sh", "-ec", NETWORK)
        stack.callback(first_line, "sh", "-ec", "ip link del pod; ip netns del pod")
        began = time.perf_counter()
        first_line(
            *ctr, "run", "-d", "--null-io", *place, *options, "--rootfs", work / "root", "app", *app
        )
        stack.callback(first_line, *ctr, "container", "rm", "app")
        stack.callback(first_line, "sh", "-c", '"$@" 2>&-', "-", *ctr, "task", "rm", "-f", "app")
        await_success(lambda: fetch(POD))
        return Sample({"first_output_ms": (time.perf_counter() - began) * 1000})


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    rounds = 1 + max(plan.samples // 2, 1)
    print(f"{NAME}: {rounds} rounds; vmfork's first pulls the snapshot", file=sys.stderr)
    app, work = APPS[plan.pod_image], work / NAME
    sides = {
        vmfork.name: [
            "--runtime=io.containerd.vmfork.v2",
            f"--annotation=vmfork.io/from={REFERENCE}:first",
        ],
        RUNC: [],
    }
    samples: dict[str, list[Sample]] = {side: [] for side in sides}
    with ExitStack() as stack:
        (work / "root").mkdir(parents=True)
        stack.callback(shutil.rmtree, work)
        start_servers(vmfork, work, stack)
        first_line("cp", build_root(plan.pod_image), work / "image")
        pushes = push_twice(vmfork, work / "image", app, work)
        first_line("mount", "-o", "loop", work / "image", work / "root")
        stack.callback(first_line, "umount", work / "root")
        vmfork.call_later(stack, "store.prune", all=True)

        for _round in range(rounds):
            for side, options in sides.items():
                await_idle_host(plan.settle_s)
                samples[side].append(start(work, options, app))
    timed = {side: Series(rest, first) for side, (first, *rest) in samples.items()}
    return timed | {PUSH: Series([pushes])}
