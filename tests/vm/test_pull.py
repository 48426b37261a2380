"""Images from every source, the disks that they become, and how a pull fails."""

import gzip
import json
import os
import random
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import pitfalls
import pytest
from harness import GIB, LONG, MIB, OTHER_PLATFORM, PLATFORM, kill, run, wait_for
from images import (
    FORMS,
    digest,
    directory,
    file,
    hardlink,
    layer,
    mounted,
    parse_listing,
    publish,
    registry,
    skopeo_copy,
    symlink,
)

pytestmark = pytest.mark.probe
SMALL = [layer(file("hello", b"world"))]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


@pytest.fixture
def listing(store, scratch, list_tree):
    def pull_and_list(reference):
        image = store.json("pull", reference)["id"]
        with mounted(store.path / "images" / image / "disk", scratch / "mount") as root:
            return parse_listing(run(list_tree, root).stdout)

    return pull_and_list


def names(store):
    return sorted(name for image in store.json("images") for name in image["names"])


def assert_pull_fails(store, reference, *saying):
    store.vmctl("daemon", "start")
    with store.unchanged():
        last_line = store.vmctl("pull", reference, status=1).err.splitlines()[-1]
    for words in saying:
        assert words in last_line
    assert store.json("images") == []


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_tree_of_the_specification(layout, host, scratch, listing, form):
    reference = publish(layout.add(pitfalls.LAYERS), form, host, scratch)
    assert listing(reference) == pitfalls.EXPECTED


def test_no_link_or_path_leads_onto_the_host(layout, scratch, listing, list_tree):
    canary = scratch / "canary"
    canary.mkdir(mode=0o777)
    for name in ("kept", "hidden"):
        (canary / name).write_text("untouched")
    before = run(list_tree, canary).out

    up = "../" * 20
    lower = layer(symlink("absolute", canary), symlink("relative", f"{up}{canary}"))
    upper = layer(
        file("absolute/kept", b"1"),
        file("relative/.wh.hidden"),
        file("relative/.wh..wh..opq"),
        file(f"{up}{canary}/dotted", b"2"),
        file(f"{canary}/rooted", b"3"),
    )
    tree = listing(layout.add([lower, upper]))
    assert run(list_tree, canary).out == before
    inside = {path.rpartition("/")[2] for path in tree if path.startswith(f"{canary}/"[1:])}
    assert inside == {"kept", "dotted", "rooted"}


def random_layer(rng, tree):
    """Changes the model `tree`, and returns the layer that does the same."""
    entries = []
    for top in "abc":
        path = "/".join([top, *rng.choices("xy", k=rng.randrange(3))])
        while "/" in path and not is_directory(tree, path.rpartition("/")[0]):
            path = path.rpartition("/")[0]
        parent, slash, name = path.rpartition("/")
        new = rng.choice(
            [file(path, rng.randbytes(rng.randrange(9000))), symlink(path, "nowhere"), None]
            + [directory(path, uid=rng.randrange(99))] * 6
        )
        merges = new and stat.S_ISDIR(new.mode) and rng.random() < 0.8
        if not merges:
            for gone in [each for each in tree if f"{each}/".startswith(f"{path}/")]:
                del tree[gone]
        entries.append(new or file(f"{parent}{slash}.wh.{name}"))
        if new:
            tree[path] = new.listed()
        if new and stat.S_ISDIR(new.mode) and not merges:
            entries.append(file(f"{path}/.wh..wh..opq"))
    return layer(*entries)


def is_directory(tree, path):
    return path in tree and stat.S_ISDIR(tree[path].mode)


@pytest.mark.parametrize("seed", range(50 if LONG else 1))
def test_random_layers_match_their_model(layout, listing, seed):
    rng, tree = random.Random(seed), {}
    assert listing(layout.add([random_layer(rng, tree) for _ in range(30)])) == tree


def test_an_index_gives_this_platform_and_names_one_that_it_lacks(store, layout, host, listing):
    other = layout.image([layer(file("other"))], architecture=OTHER_PLATFORM)
    assert_pull_fails(store, layout.tag(other, "alone"), "linux/arm64", "linux/amd64")
    assert_pull_fails(store, layout.tag(layout.index(other), "index"), PLATFORM)

    both = layout.tag(layout.index(other, layout.image(SMALL)))
    skopeo_copy(both, f"docker://{host}/both", "--all")
    assert list(listing(f"{host}/both")) == ["hello"]


NOISE = layer(file("noise", random.Random(0).randbytes(100_000)))


def oversized():
    header = file("vast").header()
    header.size = 65 * GIB
    return header.tobuf()


@pytest.mark.parametrize(
    "options, saying",
    [
        ({"layers": [gzip.compress(NOISE)[:50_000]]}, ["layer 1 of 1", "corrupt"]),
        ({"layers": [*SMALL, b"no tar" * 999]}, ["layer 2 of 2", "corrupt"]),
        ({"layers": SMALL, "diff_ids": [digest(b"other")]}, ["digest", digest(b"other")]),
        ({"layers": [oversized()]}, ["vast", "limit of 64 GiB"]),
        ({"layers": [layer(hardlink("shadow", "/etc/passwd"))]}, ["shadow", "not in the image"]),
        ({"layers": [layer(symlink("a", "a"), file("a/b"))]}, ["a/b", "links"]),
    ],
    ids=["cut", "garbage", "diff-id", "oversized", "hard-link", "loop"],
)
def test_a_bad_layer_is_named_and_leaves_nothing(store, layout, options, saying):
    assert_pull_fails(store, layout.add(**options), *saying)


def test_an_altered_blob_or_a_missing_image_is_named(store, layout, host):
    reference = layout.add([NOISE])
    layout.file_of(layout.layers[0]).write_bytes(NOISE.replace(b"noise", b"NOISE"))
    assert_pull_fails(store, reference, "Digest did not match")
    assert_pull_fails(store, f"{host}/absent:1", "absent:1", "unknown")
    assert_pull_fails(store, "oci-archive:/no/such.tar", "/no/such.tar", "No such file")
    assert_pull_fails(store, "x;y", "is not an image")


@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_an_interrupted_pull_leaves_nothing(store, victim):
    daemon = store.daemon_pid()
    with socket.create_server(("127.0.0.1", 0)) as silent, store.unchanged():
        silent.settimeout(120)
        client = store.spawn("pull", f"127.0.0.1:{silent.getsockname()[1]}/stuck")
        with silent.accept()[0] as connection:
            assert [pull["phase"] for pull in store.call("image.pulls")["pulls"]] == ["fetching"]
            if victim == "client":
                client.process.send_signal(signal.SIGINT)
            else:
                kill(daemon)
            assert client.wait() != 0
            connection.settimeout(120)
            while connection.recv(4096):
                pass
        assert store.json("images") == []


def test_a_stuck_pull_does_not_hold_up_a_call_that_the_stored_image_serves(store, layout):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        name = f"127.0.0.1:{silent.getsockname()[1]}/stuck"
        stored = store.vmctl("pull", "-t", name, layout.add(SMALL)).out
        client = store.spawn("pull", name)
        silent.settimeout(120)
        with silent.accept()[0]:
            assert store.call("image.pull", image=name, pull="missing")["id"].startswith(stored)
            assert [pull["phase"] for pull in store.call("image.pulls")["pulls"]] == ["fetching"]
            client.process.send_signal(signal.SIGINT)
            assert client.wait() != 0


def test_ten_at_once_convert_once_and_names_come_and_go(store, layout, scratch):
    reference = layout.add([layer(file("big", os.urandom(4 * MIB)))])
    store.vmctl("daemon", "start")
    with ThreadPoolExecutor(10) as pool:
        asked = [{"image": reference, "pull": "missing"}] * 10
        images = list(pool.map(lambda params: store.call("image.pull", **params), asked))
    assert sorted(image["new"] for image in images) == [False] * 9 + [True]
    assert {f"sha256:{image['id']}" for image in images} == {layout.config["digest"]}

    relative = f"oci:{layout.path.name}:latest"
    first = store.vmctl("pull", "-t", "docker.io/library/app", relative, cwd=scratch).out
    assert names(store) == ["app:latest", reference]
    assert store.vmctl("rmi", relative, cwd=scratch).out == relative
    second = store.vmctl("pull", "-t", "app", layout.add(SMALL)).out
    assert "<none>" in store.vmctl("images").out

    assert store.vmctl("prune").out == f"image {first}"
    assert store.vmctl("images", "-q").out == second
    store.vmctl("rmi", second[:6])
    store.refuses("rmi", "app", saying=["app"])
    store.refuses("run", "--pull", "never", "--image", "app", saying=["app"])
    wait_for(lambda: not list(store.path.glob("images/*/disk")), "the disks to go")


def test_the_users_mirror_applies(store, layout, host, scratch):
    skopeo_copy(layout.add(SMALL), f"docker://{host}/mirrored/app")
    (scratch / ".config/containers").mkdir(parents=True)
    (scratch / ".config/containers/registries.conf").write_text(
        f'[[registry]]\nprefix = "localhost:1"\nlocation = "{host}/mirrored"\ninsecure = true\n'
    )
    store.vmctl("daemon", "start")
    pulled = run("vmctl", "pull", "--json", "localhost:1/app", env=store.env | {"HOME": scratch})
    assert json.loads(pulled.out)["names"] == ["localhost:1/app:latest"]


def test_a_changed_layout_is_read_again(store, layout):
    store.vmctl("daemon", "start")
    references = (layout.add([layer(file(name))]) for name in ("old", "new"))
    ids = [store.call("image.pull", image=each, pull="missing")["id"] for each in references]
    assert ids[0] != ids[1]
