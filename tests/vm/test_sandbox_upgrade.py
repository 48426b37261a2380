"""Each release's vmfork-sandboxd on today's daemon, and what it stores under today's service."""

import json
from itertools import chain

import pytest
from harness import run
from sandboxes import Sandbox
from test_upgrade import RELEASES

# Earlier releases have no sandbox service.
WITH_SERVICE = RELEASES[RELEASES.index("0.3.0") :]
KEY = {"Idempotency-Key": "once"}
LEASE = {"template": "box", "env": {"B": "2"}, "labels": {"a": "b"}, "idle_timeout_ms": 3_600_000}


def records(service):
    return {path: json.loads(path.read_text()) for path in service.state.rglob("*.json")}


def listed(service):
    """A field that a release lacks is as good as null."""
    found = [service.call("GET", f"/v1/{kind}")[kind] for kind in ("templates", "sandboxes")]
    return [{key: each[key] for key in each if each[key] is not None} for each in chain(*found)]


@pytest.mark.weight(10)
@pytest.mark.parametrize("release", WITH_SERVICE)
def test_its_templates_pools_leases_and_previews_go_on(service, installed, busybox, release):
    old, new = (installed / "releases" / release / "vmfork-sandboxd",), service.program
    spec = {"env": {"A": "1"}, "workdir": "/tmp", "user": "app", "ready": "true"}
    script = "echo $A$B $(id -un) $(cat note)"
    # With no name, the tenant is a hash of its token.
    service.token_file.write_text("secret-1\nsecret-2\n")
    service.store.vmctl("daemon", "start")

    service.program = old
    # A VM that is being probed is not handed out.
    service.start("--probe-interval", "1h")
    assert service.call("GET", "/healthz")["version"] == release
    built = service.build("box", busybox, pool={"paused": 1}, **spec)
    service.await_pool("box", paused=1)
    assert service.call("POST", "/v1/sandboxes", LEASE, headers=KEY)["from_pool"]
    box = Sandbox(service, *service.ids())
    service.call("PUT", box.file("note"), b"kept")
    child = box.fork()
    assert child.sh(script) == "12 app kept"
    child.post("snapshot", name="saved")
    preview = box.post("previews", port=80)["url"]
    child.post("hibernate")
    service.await_pool("box", paused=1)
    (pooled,) = service.pooled()
    before, stored = listed(service), records(service)
    service.stop()

    service.program = new
    assert service.start().call("GET", "/healthz")["version"] != release
    service.await_pool("box", paused=1)
    assert (listed(service), records(service)) == (before, stored)
    assert service.call("POST", "/v1/sandboxes", LEASE, headers=KEY)["id"] == box.id
    assert service.fetch(preview).status == 502

    # Each of these writes a record again.
    assert service.build("box", busybox, **spec)["id"] == built["id"]
    assert service.metric("builds_total") == 0
    service.call("PATCH", "/v1/templates/saved", {"pool": 0})
    for each in (box, child):
        each.post("hibernate")
    assert records(service) == stored

    later = service.create(**LEASE)
    assert later.id == pooled["id"]
    restored = service.create("saved")
    for each in (box, child, restored):
        assert each.sh(script) == "12 app kept"
    service.await_pool("box", paused=1)
    before, (pooled,) = listed(service), service.pooled()
    service.stop()

    service.program = old
    service.start().await_pool("box", paused=1)
    assert listed(service) == before
    assert service.create().id == pooled["id"]
    later.destroy()
    assert later.id not in service.store.ids()


@pytest.mark.weight(3)
def test_a_template_with_the_agent_of_0_3_0_still_has_its_files(service, installed, busybox):
    release = installed / "releases/0.3.0"
    run(release / "vmctl", "daemon", "start", env=service.store.env)
    service.start().build("box", busybox)
    service.store.vmctl("daemon", "stop")
    box = service.create()
    service.call("PUT", box.file("note"), b"kept")
    assert service.call("GET", box.file("note")) == b"kept"
    listing = f"{box.path}/files/list?path=/"
    service.refuses("GET", listing, status="422 refused", saying="build its template again")
