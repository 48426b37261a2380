"""Snapshots that travel between stores by way of a registry."""

import http.server
import json
import os
import shutil
import signal
import struct
import threading
import urllib.request

import pytest
from clients import DEADLINE
from harness import MIB, Store, run
from images import digest, file, layer, registry, skopeo_copy
from probe import Probe, start_probe
from test_export import HEADER, demand_xop, rewrite

pytestmark = pytest.mark.probe
MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class Registry:
    def __init__(self, path, host):
        self.path, self.host = path, host

    def blobs(self):
        found = self.path.glob("data/**/blobs/sha256/*/*/data")
        return {f"sha256:{path.parent.name}": path for path in found}

    def size(self):
        return sum(path.stat().st_size for path in self.blobs().values())

    def request(self, path, method="GET", data=None, kind=MANIFEST):
        url = path if path.startswith("http") else f"http://{self.host}/v2/{path}"
        headers = {"Accept": kind, "Content-Type": kind}
        return urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method))

    def manifest(self, tag):
        with self.request(f"app/manifests/{tag}") as reply:
            return json.load(reply)

    def replace(self, descriptor, data):
        with self.request("app/blobs/uploads/", "POST", b"") as reply:
            url = f"{reply.headers['Location']}&digest={digest(data)}"
        self.request(url, "PUT", data, "application/octet-stream").close()
        descriptor |= {"digest": digest(data), "size": len(data)}

    def tag(self, tag, manifest):
        self.request(f"app/manifests/{tag}", "PUT", json.dumps(manifest).encode()).close()


@pytest.fixture
def hub(scratch):
    (scratch / "hub").mkdir()
    with registry(scratch / "hub") as host:
        yield Registry(scratch / "hub", host)


@pytest.fixture
def other(scratch):
    with Store(scratch / "other") as store:
        store.vmctl("daemon", "start")
        yield store


def push(vm, hub, tag, repository="app"):
    vm.do("snapshot", tag)
    return vm.store.json("push", tag, f"{hub.host}/{repository}:{tag}")


@pytest.fixture
def pushed(probe, hub):
    probe.tell("fill 8 1")
    return push(probe, hub, "v1")["reference"]


def test_beyond_the_loopback_a_registry_needs_a_certificate_or_insecure(probe, other, scratch):
    probe.do("snapshot", "v1")
    run("ip", "address", "replace", "10.97.0.1", "dev", "lo")
    with registry(scratch, address="10.97.0.1") as host:
        for store, *words in (probe.store, "push", "v1"), (other, "pull"):
            assert "--insecure" in store.vmctl(*words, f"{host}/app", status=1).err
            store.vmctl(words[0], "--insecure", *words[1:], f"{host}/app")
    run("ip", "address", "del", "10.97.0.1/32", "dev", "lo")
    assert len(other.json("snapshots")) == 1


def refused(store, *arguments):
    """Any lines before the last tell of progress."""
    with store.unchanged():
        return store.vmctl(*arguments, status=1).err.splitlines()[-1]


@pytest.mark.parametrize("ram", ["own", "borrowed"])
def test_a_descendant_moves_only_what_changed_in_both_directions(store, other, hub, scratch, ram):
    (scratch / "disk").write_bytes(os.urandom(MIB) + bytes(MIB) + os.urandom(512))
    vm = start_probe(store, "--ram", ram, "--disk", scratch / "disk", memory="256M")
    vm.tell("fill 80 1")
    first = push(vm, hub, "v1")
    assert first["new_bytes"] == first["bytes"] > 16 * MIB

    there = other.run("--from", f"{hub.host}/app:v1", kind=Probe)
    assert there.number("hash") == vm.number("hash")
    child = there.fork("--ram", ram)
    child.tell(f"scatter {16 * MIB} {80 * MIB} 200 7")
    child.tell(f"poke {256 * MIB - 8} 77")
    before = hub.size()
    second = push(child, hub, "v2")
    assert 0 < second["new_bytes"] <= hub.size() - before < MIB

    # The first store has the ancestor, so the registry need not.
    old = {piece["digest"] for piece in hub.manifest("v1")["layers"]}
    kept = {name: hub.blobs()[name].read_bytes() for name in old}
    for name in old:
        hub.blobs()[name].write_bytes(b"gone")
    back = store.json("pull", f"{hub.host}/app:v2")
    assert (back["new_bytes"], back["reference"]) == (second["new_bytes"], second["reference"])
    for name in old:
        hub.blobs()[name].write_bytes(kept[name])

    # A page that has become zeros hides its ancestor's, in a store that has nothing.
    child.tell(f"poke {256 * MIB - 8} 0")
    push(child, hub, "v3")
    expected = child.number("hash")
    other.clear()
    for where, tag, word in (store, "v2", 77), (store, "v3", 0), (other, "v3", 0):
        moved = where.run("--from", f"{hub.host}/app:{tag}", kind=Probe)
        assert (moved.number("hash"), moved.number(f"peek {256 * MIB - 8}")) == (expected, word)
        assert (moved.directory / "disk-1").read_bytes() == (scratch / "disk").read_bytes()


def test_no_ancestors_pages_reach_another_repository_or_are_missed_in_this_one(probe, hub, pushed):
    whole = probe.store.json("push", "v1", f"{hub.host}/app:again")["bytes"]
    probe.tell("fill 8 2")
    probe.do("snapshot", "wiped")
    elsewhere = probe.store.json("push", "wiped", f"{hub.host}/public:1")
    assert elsewhere["new_bytes"] == elsewhere["bytes"] < 1.1 * whole

    shutil.rmtree(hub.path / "data")
    anew = probe.store.json("push", "v1", pushed)
    assert anew["new_bytes"] == anew["bytes"]


def test_a_tag_is_asked_about_only_as_the_policy_says(probe, other, hub, pushed):
    def count(*options):
        return other.run("--from", pushed, *options, kind=Probe).count()

    other.refuses("run", "--from", pushed, "--pull", "never", saying=["no snapshot", pushed])
    assert count() == 1
    probe.count()
    probe.do("snapshot", "later")
    probe.store.vmctl("push", "later", pushed)
    assert [count(), count("--pull", "always"), count("--pull", "never")] == [1, 2, 2]
    probe.store.vmctl("push", "v1", pushed)
    assert [count("--pull", "always"), count()] == [1, 1]
    assert len(other.snapshots()) == 2

    assert other.vmctl("pull", "--name", "mine", pushed).out == "mine"
    assert "taken" in refused(probe.store, "pull", "--name", "later", pushed)
    assert other.json("prune", "-a")["snapshots"] == ["mine"]
    assert probe.store.json("prune", "-a")["snapshots"] == []


def test_a_pulled_snapshot_opens_nothing_on_its_new_host(store, other, hub):
    vm = start_probe(store, "-p", "7", "--allow", "10.0.0.0/8", "--label", "a=b")
    vm.do("stop")
    described = other.run("--from", push(vm, hub, "stopped")["reference"]).inspect()
    assert (described["ports"], described["allow"], described["labels"]) == ([], [], {"a": "b"})


def test_images_and_snapshots_are_told_apart(store, hub, pushed, layout):
    skopeo_copy(layout.add([layer(file("a"))]), f"docker://{hub.host}/image")
    assert "run --from" in store.vmctl("run", pushed, status=125).err
    assert "vmctl push" in store.vmctl("run", "--from", f"{hub.host}/image", status=125).err
    store.refuses("push", "v1", f"oci:{layout.path}", saying=["not in a registry"])
    store.refuses("push", "v1", f"{hub.host}/app@sha256:{'0' * 64}", saying=["tag"])
    store.refuses("push", "absent", pushed, saying=["no such snapshot"])


def test_a_corrupt_piece_is_refused(other, hub, pushed):
    blob = hub.blobs()[hub.manifest("v1")["layers"][0]["digest"]]
    blob.write_bytes(blob.read_bytes()[:-1] + b"?")
    assert "Digest did not match" in refused(other, "pull", pushed)


def name_the_file(name):
    def change(plain):
        plain[HEADER.size - 4 : HEADER.size + 3] = struct.pack("<I", len(name)) + name

    return change


def overfill(plain):
    extents = b"".join(struct.pack("<QQc", at, 1, b"x") for at in range(20_000))
    plain[HEADER.size + 3 + 8 :] = extents + bytes(16)


FORGED = {
    "outside": (0, name_the_file(b"../../format"), "of no file"),
    "size": (0, lambda plain: struct.pack_into("<Q", plain, HEADER.size + 3, MIB), "cannot have"),
    "too much": (0, overfill, "over 64 MiB"),
    "cpu": (-1, demand_xop, "this one lacks: xop"),
    "newer": (None, {"vmfork_snapshot": 2}, "upgrade vmfork"),
    "files": (None, {"sizes": {"../x": 1}}, "do not fit"),
    "spec": (None, {"spec": {}}, "description is invalid"),
}


@pytest.mark.parametrize("kind", FORGED)
def test_a_forged_snapshot_is_refused_with_its_cause(other, hub, pushed, scratch, kind):
    index, change, cause = FORGED[kind]
    manifest = hub.manifest("v1")
    descriptor = manifest["config"] if index is None else manifest["layers"][index]
    blob = scratch / "blob"
    shutil.copy(hub.blobs()[descriptor["digest"]], blob)
    if index is None:
        blob.write_text(json.dumps(json.loads(blob.read_text()) | change))
    else:
        rewrite(blob, change)
    hub.replace(descriptor, blob.read_bytes())
    hub.tag("v1", manifest)
    assert cause in refused(other, "pull", pushed)


@pytest.mark.parametrize("leaver", ["registry", "client"])
def test_a_pull_leaves_nothing_if_either_end_goes_away_in_the_middle(other, hub, pushed, leaver):
    piece = hub.manifest("v1")["layers"][0]["digest"]
    has_stalled, may_end = threading.Event(), threading.Event()

    class Staller(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with hub.request(f"http://{hub.host}{self.path}") as reply:
                data = reply.read()
            self.send_response(200)
            for name in "Content-Type", "Content-Length":
                self.send_header(name, reply.headers[name])
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if piece in self.path else data)
            if piece in self.path:
                has_stalled.set()
                may_end.wait(DEADLINE)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Staller) as server, other.unchanged():
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        client = other.spawn("pull", f"127.0.0.1:{server.server_port}/app:v1")
        assert has_stalled.wait(DEADLINE)
        server.shutdown()
        server.socket.close()
        if leaver == "client":
            client.process.kill()
            other.wait_until_tidy()
        may_end.set()
        assert client.wait() == (1 if leaver == "registry" else -signal.SIGKILL)


def test_a_group_member_pushes_and_pulls_as_itself(probe, hub, scratch):
    store = probe.store
    probe.do("snapshot", "point")
    store.vmctl("daemon", "stop")
    run("vmforkd", "--store", store.path, "--detach", "--group", "nogroup")
    scratch.chmod(0o755)
    (scratch / "home").mkdir()
    os.chown(scratch / "home", 65534, 65534)

    for method, params in ("push", {"name": "point"}), ("pull", {"name": "back"}):
        env = [f"HOME={scratch}/home", f"XDG_RUNTIME_DIR={scratch}/home"]
        params |= {"reference": f"{hub.host}/app", "registry_env": env}
        request = {"jsonrpc": "2.0", "id": 1, "method": f"snapshot.{method}", "params": params}
        reply = run(
            *("socat", "-t", "100", "-", f"UNIX-CONNECT:{store.socket},shut-none,readbytes=40"),
            stdin=json.dumps(request).encode() + b"\n",
            user=65534,
            group=65534,
            extra_groups=[],
            cwd="/",
        ).out
        assert '"result"' in reply
    probe.restore("back").tell("ping")
