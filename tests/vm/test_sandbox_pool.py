"""Pools, under a service that has no privilege: leases, deaths, restarts and budgets."""

import collections
import http.client
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from checks import CLOCK_TOLERANCE
from harness import LONG, kill, proc_status, wait_for
from sandboxes import Sandbox
from test_spares import spares


@pytest.fixture
def root(service, scratch, busybox):
    """The service has been started."""
    service.drop_privileges()
    assert proc_status(service.start().process.pid)["Uid"][0] == "65534"
    return shutil.copy(busybox, scratch)


def states(service):
    return sorted(vm["state"] for vm in service.pooled())


@pytest.mark.weight(8)
def test_a_vm_that_waited_serves_one_lease_with_the_right_time(service, root):
    service.build("box", root, pool={"running": 1, "paused": 1})
    service.await_pool("box", 1, 1)
    assert states(service) == ["paused", "running"]
    waiting = {vm["id"] for vm in service.pooled()}
    # A restore alone leaves only one.
    wait_for(lambda: len(spares(service.store)) >= 2, "prewarmed VMMs")
    time.sleep(3 * CLOCK_TOLERANCE)

    with ThreadPoolExecutor(2) as threads:
        boxes = list(threads.map(lambda _: service.create(), range(2)))
    assert {box.id for box in boxes} == waiting
    for box in boxes:
        assert box.made["from_pool"]
        before = time.time()
        assert before - CLOCK_TOLERANCE <= int(box.sh("date +%s")) <= time.time() + CLOCK_TOLERANCE
        box.sh("ping -c1 -W60 192.0.0.1")
        box.destroy()

    service.await_pool("box", 1, 1)
    assert waiting.isdisjoint(service.store.ids())
    assert service.metric("created_total", source="pool") == 2
    service.call("PATCH", "/v1/templates/box", {"pool": 0})
    wait_for(lambda: not service.store.ids(), "the pool to go")
    assert not service.create().made["from_pool"]


@pytest.mark.weight(12)
def test_no_sandbox_sees_the_files_or_memory_of_another_lease(service, root):
    """The guest's word for what it has is checked against all that its VM could reach."""
    service.build("box", root, pool=1, memory="64M", sessions=[{"name": "s", "command": ["sh"]}])
    secrets, ids = [], set()

    def holds(box):
        box.post("hibernate")
        files = [path for path in (service.store.path / "vms" / box.id).iterdir() if path.is_file()]
        found = set()
        for path in (path for path in files if path.name != "log"):
            data = read_data(path)
            found |= {secret for secret in secrets if secret.encode() in data}
        return found

    neighbour = None
    for restart in (None, "kill", None):
        service.await_pool("box", 1)
        box = service.create()
        assert box.id not in ids and box.made["from_pool"]
        ids.add(box.id)
        assert box.sh("cat /secret /run/secret 2>/dev/null || true") == ""
        assert box.post("sessions/s", stdin="echo $secret\n")["stdout"] == "\n"

        secrets.append(os.urandom(16).hex())
        script = f"secret={secrets[-1]}; echo $secret | tee /secret >/run/secret; sync\n"
        box.post("sessions/s", stdin=script)
        if neighbour:
            box.sh(f"! ping -c1 -W1 {service.store.call('vm.inspect', vm=neighbour.id)['ip']}")
            neighbour.destroy()
        assert holds(box) == {secrets[-1]}
        neighbour = box
        box.post("wake")
        if restart:
            service.stop(restart)
            service.start()


def read_data(path):
    """Without its holes."""
    with path.open("rb", buffering=0) as file:
        pieces, end = [], 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError:
                return b"".join(pieces)
            end = file.seek(start, os.SEEK_HOLE)
            pieces.append(os.pread(file.fileno(), end - start, start))


class Loop:
    """Creates, runs and destroys, and repeats only what was refused in a way that says so."""

    def __init__(self, service):
        self.service, self.rounds, self.is_over = service, 0, False
        self.restarting = None
        self.retried = collections.Counter()
        self.turn = threading.Lock()

    def persist(self, *request, **options):
        while True:
            was_restarting = self.restarting
            try:
                reply = self.service.request(*request, **options)
                if reply.status != 503:
                    return reply
                assert reply.headers["Retry-After"]
                cause = reply.body
            except (ConnectionError, http.client.HTTPException) as error:
                assert "service" in (was_restarting, self.restarting), repr(error)
                cause = repr(error)
            assert was_restarting or self.restarting, f"{request} failed for no restart: {cause}"
            self.retried[request[0]] += 1
            time.sleep(0.1)

    def run(self):
        while not self.is_over:
            with self.turn:
                key = {"Idempotency-Key": str(self.rounds)}
                made = self.persist("POST", "/v1/sandboxes", {"template": "box"}, headers=key)
                assert made.status == 201, made
                path = Sandbox(self.service, made["id"]).path
                output = self.persist("POST", f"{path}/exec", {"command": ["echo", "hi"]})
                assert output.status == 200 and output["stdout"] == "hi\n", output
                retried = self.retried["DELETE"]
                gone = self.persist("DELETE", path).status
                assert gone == 204 or (gone == 404 and self.retried["DELETE"] > retried)
                self.rounds += 1
            time.sleep(0.05)


@pytest.mark.weight(25)
@pytest.mark.timeout(3600 if LONG else 900)
def test_it_heals_from_deaths_and_restarts_in_the_middle_of_a_loop(service, root):
    store, loop = service.store, Loop(service)
    service.build("box", root, pool={"running": 2, "paused": 1})
    kept = service.create()
    kept.sh("echo kept >/run/note")

    def kill_the_pool():
        # Between rounds, lest the victim be a VM that has been leased meanwhile.
        with loop.turn:
            service.await_pool("box", 2, 1)
            for vm in service.pooled():
                kill(vm["pid"])

    def restart_the_service(how):
        loop.restarting = "service"
        service.stop(how)
        service.start()

    def restart_the_daemon(number):
        loop.restarting, pid = "daemon", store.call("version")["pid"]
        os.kill(pid, number)
        wait_for(lambda: pid not in store.processes(), "the daemon to exit")
        wait_for(lambda: loop.retried.total() > retried or looping.done(), "a refusal")
        service.start_daemon()

    with ThreadPoolExecutor() as threads:
        looping = threads.submit(loop.run)
        try:
            for disturb, *arguments in [
                (kill_the_pool,),
                (restart_the_service, "terminate"),
                (restart_the_daemon, signal.SIGKILL),
                (kill_the_pool,),
                (restart_the_service, "kill"),
                (restart_the_daemon, signal.SIGTERM),
            ] * (10 if LONG else 1):
                retried = loop.retried.total()
                disturb(*arguments)
                goal = loop.rounds + 2
                wait_for(lambda goal=goal: loop.rounds >= goal or looping.done(), "more rounds")
                loop.restarting = None
                if looping.done():
                    break
        finally:
            loop.is_over = True
        looping.result()

    service.await_pool("box", 2, 1)
    wait_for(lambda: states(service) == ["paused", "running", "running"], "strays to go")
    assert service.ids() == [kept.id]
    assert kept.sh("cat /run/note") == "kept"


@pytest.mark.weight(10)
def test_what_it_calls_ready_is_alive_and_a_restart_keeps_it(service, root):
    service.build("box", root, pool=2, ready="! test -e /broken")
    service.await_pool("box", 2)
    first, second = service.pooled()
    service.stop()
    kill(first["pid"])
    service.start("--probe-interval", "1s").await_pool("box", 2)
    assert second in service.pooled() and first["id"] not in service.store.ids()

    service.store.vmctl("exec", second["id"], "touch", "/broken")
    wait_for(lambda: second["id"] not in service.store.ids(), "a failed probe to tell")
    service.await_pool("box", 2)

    # With its snapshot gone, nothing can take their places.
    service.store.vmctl("rmsnapshot", *service.store.snapshots())
    for vm in service.pooled():
        kill(vm["pid"])
    wait_for(lambda: "create it again" in (service.template("box")["error"] or ""), "an error")
    service.await_pool("box", 0)
    service.refuses("POST", "/v1/sandboxes", {"template": "box"}, status="409 conflict")
    began, before = time.monotonic(), service.metric("pool_discarded_total")
    time.sleep(3)
    assert service.metric("pool_discarded_total") - before <= 1 + time.monotonic() - began

    service.build("box", root, pool=2, ready="! test -e /broken")
    service.await_pool("box", 2)
    assert service.template("box")["error"] is None


@pytest.mark.weight(6)
def test_pools_share_the_budget_and_other_vms_are_left_alone(service, root, probe):
    service.stop()
    service.start("--pool-cap", "3", "--pool-budget", "2")
    service.build("box", root, pool=3)
    service.refuses("PATCH", "/v1/templates/box", {"pool": 4}, status="400 invalid", saying="cap")
    service.await_pool("box", 2)
    service.build("other", root, pool=3)
    for name in ("other", "box"):
        service.await_pool(name, 1)
    for name in ("other", "box"):
        service.call("DELETE", f"/v1/templates/{name}")
    wait_for(lambda: service.store.ids() == [probe.id], "the pools to go")
    assert probe.state == "running"
