"""A call to vmforkd that is stuck on one VM, template or tenant delays nothing of another."""

import contextlib
import json
import os
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import kill, run, wait_for

# Less than any of the service's own timeouts, which would otherwise end a stuck call.
PROMPTLY = 15
# More than the service works on at once.
SEVERAL = 3


class Refusal(Exception):
    pass


class FakeDaemon(socketserver.ThreadingUnixStreamServer):
    """A vmforkd whose VMs are only descriptions, and which can hang in a call. Forks hang up."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path):
        super().__init__(str(path), Connection)
        self.vms, self.snapshots, self.events = {}, set(), []
        self.changed, self.released = threading.Condition(), threading.Event()
        self.is_stuck, self.stuck = lambda method, params: False, []

    def block(self, method, which):
        """From now on, `method` hangs if which(its parameters) is true."""
        self.is_stuck = lambda called, params: called == method and which(params)

    def is_about(self, template, params):
        labels = self.vms.get(params.get("vm"), params).get("labels", {})
        return labels.get("vmfork.template") == template

    def emit(self, kind, vm):
        with self.changed:
            event = {"type": kind, "vm": vm.get("id"), "name": vm.get("name")}
            self.events.append(event | {"cursor": len(self.events) + 2})
            self.changed.notify_all()

    def add_vm(self, name, labels=None):
        vm = {"id": os.urandom(6).hex(), "name": name, "labels": labels or {}, "state": "running"}
        self.vms[vm["id"]] = vm = vm | {"cpus": 1, "memory": 1 << 27, "network": "none"}
        self.emit("created", vm)
        return vm

    def remove_vm(self, id):
        self.emit("removed", self.vms.pop(id))

    def answer(self, method, params):
        if self.is_stuck(method, params):
            self.stuck.append(params)
            self.released.wait()
        if method == "vm.fork":
            raise ConnectionResetError
        with self.changed:
            if "vm" in params and params["vm"] not in self.vms:
                raise Refusal(1, "no such VM")
            return self.perform(method, params) or self.vms.get(params.get("vm"), {})

    def perform(self, method, params):
        match method:
            case "events":
                seen = params.get("cursor", len(self.events) + 1) - 1
                self.changed.wait_for(lambda: self.events[seen:], params.get("timeout_ms", 0) / 1e3)
                return {"events": self.events[seen:], "cursor": len(self.events) + 1}
            case "vm.run":
                return self.add_vm(params["name"], params.get("labels"))
            case "vm.list":
                return {"vms": list(self.vms.values())}
            case "vm.remove":
                self.remove_vm(params["vm"])
            case "vm.exec":
                raise Refusal(9, "there is no shell")
            case "vm.snapshot":
                self.snapshots.add(params["name"])
            case "snapshot.list":
                return {"snapshots": [{"name": name, "error": None} for name in self.snapshots]}
            case "snapshot.remove":
                self.snapshots.discard(params["name"])
        return None


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            for request in map(json.loads, self.rfile):
                reply = {"jsonrpc": "2.0", "id": request["id"]}
                try:
                    params = request.get("params") or {}
                    reply["result"] = self.server.answer(request["method"], params)
                except Refusal as refusal:
                    reply["error"] = dict(zip(("code", "message"), refusal.args, strict=True))
                self.wfile.write(json.dumps(reply).encode() + b"\n")


@pytest.fixture
def daemon(store):
    with FakeDaemon(store.socket) as daemon, ThreadPoolExecutor() as daemon.threads:
        daemon.threads.submit(daemon.serve_forever, 0.01)
        yield daemon
        daemon.released.set()
        daemon.shutdown()


@pytest.fixture
def rootfs(scratch):
    (scratch / "rootfs").mkdir()
    return scratch / "rootfs"


def own_name(service):
    instance = json.loads((service.state / "service.json").read_text())["instance"]
    return f"sandbox-{instance}-{os.urandom(6).hex()}"


def set_pool(service, size):
    service.call("PATCH", "/v1/templates/stuck", {"pool": size})


def removals_of_expired_leases(service, daemon):
    daemon.block("vm.remove", lambda params: daemon.is_about("stuck", params))
    for _ in range(SEVERAL):
        service.create("stuck", ttl_ms=1)


def removals_of_strays(service, daemon):
    name = own_name(service)
    daemon.block("vm.remove", lambda params: daemon.is_about("stuck", params))
    for number in range(SEVERAL):
        daemon.add_vm(f"{name}-{number}", {"vmfork.template": "stuck"})


def removal_of_a_stray_snapshot(service, daemon):
    name = own_name(service)
    daemon.block("snapshot.remove", lambda params: params["name"] == name)
    daemon.snapshots.add(name)
    daemon.emit("lost", {})


def removal_of_a_template(service, daemon):
    (name,) = daemon.snapshots
    daemon.block("snapshot.remove", lambda params: params["name"] == name)
    daemon.threads.submit(service.call, "DELETE", "/v1/templates/stuck")


def restores_into_a_pool(service, daemon):
    daemon.block("vm.run", lambda params: daemon.is_about("stuck", params))
    set_pool(service, SEVERAL)


def probes_of_a_pool(service, daemon):
    daemon.block("vm.exec", lambda params: daemon.is_about("stuck", params))
    set_pool(service, SEVERAL)


def removals_from_a_pool(service, daemon):
    set_pool(service, 2)
    service.await_pool("stuck", 2)
    daemon.block("vm.remove", lambda params: daemon.is_about("stuck", params))
    set_pool(service, 0)


def soon(condition, what):
    wait_for(condition, what, PROMPTLY)


def use(tenant, name, daemon, rootfs):
    """Builds a template, fills and empties its pool, and returns a sandbox that has expired."""

    def pooled():
        labels = {"vmfork.tenant": name, "vmfork.template": "free"}
        vms = daemon.vms.copy()
        return [id for id, vm in vms.items() if vm["labels"] == labels and id != box.id]

    daemon.threads.submit(tenant.build, "free", rootfs, cpus=2).result(PROMPTLY)
    box = tenant.create("free", ttl_ms=1)
    tenant.call("PATCH", "/v1/templates/free", {"pool": 1})
    soon(lambda: tenant.template("free")["ready"]["running"], "a pool to fill")
    daemon.remove_vm(*pooled())
    soon(pooled, "a pooled VM to be replaced")
    tenant.call("DELETE", "/v1/templates/free")
    soon(lambda: not pooled(), "a pool to be emptied")
    return box


@pytest.mark.probe
@pytest.mark.weight(0.5)
@pytest.mark.parametrize(
    "block",
    [
        removals_of_expired_leases,
        removals_of_strays,
        removal_of_a_stray_snapshot,
        removal_of_a_template,
        restores_into_a_pool,
        probes_of_a_pool,
        removals_from_a_pool,
    ],
)
def test_stuck_calls_delay_nothing_else(daemon, service, rootfs, block):
    """The budget is no more than the stuck pool takes."""
    service.start("--pool-budget", "2").build("stuck", rootfs)
    block(service, daemon)
    soon(lambda: daemon.stuck, "a call to be stuck")

    stray = daemon.add_vm(own_name(service))
    boxes = use(service.second, "second", daemon, rootfs), use(service, "first", daemon, rootfs)
    soon(lambda: not any(box.id in daemon.vms for box in boxes), "leases to end")
    soon(lambda: stray["id"] not in daemon.vms, "a stray to be removed")

    daemon.released.set()
    service.request("DELETE", "/v1/templates/stuck")
    soon(lambda: not daemon.vms and not daemon.snapshots, "the stuck work to end")


@pytest.mark.probe
@pytest.mark.weight(0.2)
def test_a_call_that_is_cut_short_is_worth_a_retry_only_if_its_sandbox_lives(
    daemon, service, rootfs
):
    service.start().build("box", rootfs)
    kept, gone = service.create(), service.create()
    daemon.block("vm.fork", lambda _: True)
    forks = [
        daemon.threads.submit(service.request, "POST", f"{box.path}/fork") for box in (kept, gone)
    ]
    soon(lambda: len(daemon.stuck) == 2, "both forks to be stuck")
    gone.destroy()
    daemon.released.set()
    assert [fork.result().code for fork in forks] == ["interrupted", "ended"]


@pytest.mark.weight(4)
def test_slow_fork_hooks_do_not_prolong_another_tenants_lease(service, busybox):
    store = service.store
    for tenant in (service.start(), service.second):
        tenant.build("box", busybox)
    slow, other = service.create(), service.second.create()
    for name in "abc":
        hook = slow.file(f"/etc/vmfork/on-fork.d/{name}") + "&mode=755"
        service.call("PUT", hook, b"#!/bin/sh\necho the hook runs\nsleep 29\n")

    with ThreadPoolExecutor() as threads:
        forking = threads.submit(service.request, "POST", f"{slow.path}/fork")
        wait_for(
            lambda: (
                run(
                    "grep", "-rqs", "--include=log", "the hook runs", store.path, status=None
                ).returncode
                == 0
            ),
            "a hook to run",
        )
        for box in (slow, other):
            box.post("renew", ttl_ms=1)
        soon(lambda: other.id not in store.ids(), "the other lease to end")
        for pid in store.processes(["vmfork-vmm"]):
            kill(pid)
        assert forking.result().status >= 400
    wait_for(lambda: not store.ids(), "the slow sandbox to go too")
