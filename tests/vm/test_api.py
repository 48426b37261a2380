"""The daemon, held to docs/socket.yaml."""

import json

import jsonschema
import pytest
from harness import MIB, ROOT, run
from images import registry

pytestmark = pytest.mark.weight(0.3)


@pytest.fixture(scope="module")
def api(installed):
    api = json.loads((installed / "prefix/share/vmfork/socket.json").read_text())
    return api | {"methods": {method["name"]: method for method in api["methods"]}}


def strict(schema):
    """With every property required, and no other allowed."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: strict(value) for key, value in schema.items()}
    if "properties" in schema:
        schema |= {"required": list(schema["properties"]), "additionalProperties": False}
    return schema


@pytest.mark.weight(5)
def test_every_method_gives_the_result_that_is_described(
    api, store, scratch, layout, busybox, busybox_layer
):
    store.vmctl("daemon", "start")
    connection, called = store.connect(), set()
    components = {"components": {"schemas": strict(api["components"]["schemas"])}}

    def call(method, **params):
        connection.passed = None
        result = connection.call(method, **params)
        result.pop("warnings", None)
        described = api["methods"][method]["result"]
        jsonschema.Draft7Validator(strict(described["schema"]) | components).validate(result)
        wants_none = params.get("detach") or (method == "vm.run" and not params.get("attach"))
        assert (connection.passed is not None) == ("x-descriptor" in described and not wants_none)
        called.add(method)
        return result

    image = call("image.pull", image=layout.add([busybox_layer]), tag="box")["names"][0]
    service = {"stack": "s", "service": "a", "volumes": [{"name": "v", "path": "/v"}]}
    machine = {"image": image, "memory": 128 * MIB, "ports": ["7"], "health_command": ["true"]}
    vm = {"vm": call("vm.run", **machine, **service, command=["sleep", "inf"], attach=True)["id"]}
    call("vm.wait", **vm, healthy=True)
    call("vm.exec", **vm, command=["cat"], session="cat", stdin=True, detach=True)
    call("vm.attach", **vm, session="cat")
    call("vm.exec", **vm, command=["true"])
    call("vm.connect", **vm, port=7)
    for method in ("vm.put", "vm.get"):
        call(method, **vm, path="/tmp")
    for method in [
        "inspect",
        "logs",
        "console",
        "pause",
        "resume",
        "hibernate",
        "wake",
        "start",
        "update",
        "top",
    ]:
        call(f"vm.{method}", **vm)

    assert call("prewarm", source=vm["vm"], count=2) == {"ready": 2}
    call("vm.fork", **vm, name="child", paused=True)
    [branch] = call("stack.fork", stack="s", name="t")["children"]
    call("vm.diff", vm=branch, other=vm["vm"])
    call("vm.commit", **vm, tag="committed")
    call("vm.fork", vm="child", name="next", paused=True)
    call("vm.promote", vm="next")
    call("vm.rename", vm="child-old", name="former")
    call("vm.snapshot", **vm, name="point")
    call("vm.rollback", vm="former", snapshot="point")
    call("snapshot.export", name="point", path=f"{scratch}/point")
    call("snapshot.import", name="again", path=f"{scratch}/point")
    with registry(scratch) as host:
        call("snapshot.push", name="point", reference=f"{host}/point")
        call("snapshot.pull", reference=f"{host}/point")
    call("image.import", rootfs=str(busybox), tag="imported")
    listings = "version metrics vm.list vm.stats snapshot.list image.list image.pulls volume.list"
    for method in [*listings.split(), "host.doctor", "host.guest", "owner", "store.usage"]:
        call(method)
    call("vm.kill", **vm)
    call("vm.stop", **vm)
    call("stack.promote", stack="t", over="s")
    call("vm.remove", **vm)
    call("volume.remove", stack="s-old", name="v")
    call("snapshot.remove", name="again")
    call("stack.remove_volumes", stack="s-old")
    call("image.remove", image=image)
    call("store.prune", all=True)
    assert "healthy" in [event["type"] for event in call("events", cursor=1)["events"]]
    call("daemon.stop")
    assert called == set(api["methods"])


def example(schema):
    if schema["type"] == "string":
        return "/a" if schema.get("format") == "path" else "a"
    return {"integer": schema.get("minimum"), "array": ["a"]}[schema["type"]]


def wrong_values(schema):
    yield 1.5
    for keyword, value in {
        "minimum": lambda least: least - 1,
        "maximum": lambda most: most + 1,
        "minLength": lambda _: "",
        "maxLength": lambda most: "/" * (most + 1),
        "minItems": lambda _: [],
        "maxItems": lambda most: ["1"] * (most + 1),
        "enum": lambda _: "neither",
        "pattern": lambda _: "..",
    }.items():
        if keyword in schema:
            yield value(schema[keyword])


@pytest.mark.probe
def test_whatever_is_not_described_is_refused(api, store):
    store.vmctl("daemon", "start")
    connection, code = store.connect(), api["components"]["errors"]["BadParameter"]["code"]

    def assert_refused(method, params, naming):
        error = connection.error(method, **params)
        assert error["code"] == code, f"{method} with {params} gave {error}"
        assert naming in error["message"] or "not a valid name" in error["message"]

    with store.unchanged():
        for name, method in api["methods"].items():
            params = {each["name"]: each for each in method["params"]}
            least = {key: example(p["schema"]) for key, p in params.items() if p.get("required")}
            assert_refused(name, least | {"colour": "green"}, "colour")
            for key in least:
                assert_refused(name, least | {key: None}, key)
            for key, param in params.items():
                for value in wrong_values(param["schema"]):
                    assert_refused(name, least | {key: value}, key)


@pytest.mark.probe
def test_the_documented_socat_lines_work(store, probe):
    probe.fork("--name", "web")
    script = (ROOT / "docs/socket.md").read_text().split("```sh\n")[1].split("```")[0]
    replies = run("sh", "-e", "-c", script, env=store.env).out.splitlines()
    paused, snapshot, forked, resumed = (json.loads(reply)["result"] for reply in replies)
    assert (paused["state"], resumed["state"]) == ("paused", "running")
    assert store.snapshots() == [snapshot["name"]]
    type(probe)(store, forked["children"][0]).tell("ping")
