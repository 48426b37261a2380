"""Snapshots as files that travel between stores."""

import json
import os
import struct
import subprocess

import pytest
from harness import IS_ARM, MIB, Store, run
from probe import Probe, start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]

HEADER = struct.Struct("<8sII")
OURS, THEIRS = (b"arm64", "x86-64") if IS_ARM else (b"x86-64", "arm64")
CPUID_ENTRY = struct.Struct("<7I12x")
# What precedes the CPUID entries in a MACH section: CPUs, memory, clocks, irqchips.
MACH_FIXED_SIZE = 4 + 8 + 4 + 8 + 8 + 3 * 520


@pytest.fixture
def other(scratch):
    with Store(scratch / "other") as store:
        yield store


@pytest.fixture
def exported(probe, scratch):
    probe.tell("fill 8 1")
    probe.do("snapshot", "point")
    probe.store.vmctl("export", "point", scratch / "point.zst")
    return scratch / "point.zst"


def test_further_disks_travel_too(store, other, scratch):
    contents = [b"writable" * 64, b"constant" * 128]
    for name, data in zip("ab", contents, strict=True):
        (scratch / name).write_bytes(data)
    probe = start_probe(store, "--disk", scratch / "a", "--disk", f"{scratch}/b:ro")
    probe.fork().do("snapshot", "point")
    store.vmctl("export", "point", scratch / "point.zst")
    other.vmctl("import", scratch / "point.zst", "point")

    restored = other.run("--from", "point", kind=Probe)
    restored.tell("ping")
    assert [disk["read_only"] for disk in restored.inspect()["disks"]] == [False, True]
    assert [path.read_bytes() for path in sorted(restored.directory.glob("disk-*"))] == contents


def rewrite(path, change):
    plain = bytearray(run("zstd", "-dc", path).stdout)
    change(plain)
    path.write_bytes(run("zstd", "-c", stdin=bytes(plain)).stdout)


def first_file(plain):
    return HEADER.size + HEADER.unpack_from(plain)[2]


@pytest.mark.parametrize("ram", ["own", "borrowed"])
def test_an_export_restores_in_another_store_after_its_origin_is_gone(store, other, scratch, ram):
    vm = start_probe(store, "--name", "origin", "--label", "a=b", "--ram", ram, memory="4G")
    vm.tell("fill 32 1")
    vm.fork("--ram", ram).remove()
    vm.tell("write 100 2")
    vm.tell(f"poke {4096 * MIB - 8} 77")
    digest = vm.number("hash")
    vm.do("snapshot", "point")
    with store.unchanged():
        report = store.json("export", "point", "it's a file", cwd=scratch)
    store.clear()

    path = scratch / "it's a file"
    assert (report["path"], report["bytes"]) == (str(path), path.stat().st_size)
    assert path.stat().st_mode & 0o077 == 0
    assert "XXH64" in run("zstd", "-lv", path).out
    described = other.json("import", path.name, "copy", cwd=scratch)
    assert (described["name"], described["vm_name"]) == ("copy", "origin")
    assert other.contents() == {"snapshots/copy"}
    assert (other.path / "snapshots/copy/ram").stat().st_blocks * 512 < 64 * MIB

    restored = other.run("--from", "copy", kind=Probe)
    assert restored.number("hash") == digest
    assert restored.number(f"peek {4096 * MIB - 8}") == 77
    assert restored.inspect()["labels"] == {"a": "b"}
    restored.do("stop")
    restored.do("start")
    assert restored.count() == 1


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def set_version(plain):
    plain[8] = 9


def misplace_the_state(plain):
    struct.pack_into("<Q", plain, first_file(plain) + 8, 1 << 62)


def change_spec(plain, **fields):
    end = first_file(plain)
    origin = json.loads(plain[HEADER.size : end])
    origin["spec"] |= fields
    text = json.dumps(origin).encode()
    plain[HEADER.size - 4 : end] = struct.pack("<I", len(text)) + text


def claim_more_memory(plain):
    change_spec(plain, memory=128 * MIB)


def claim_another_architecture(plain):
    change_spec(plain, architecture=THEIRS)


def claim_a_foreign_state(plain):
    name = plain.index(b"ARCH", first_file(plain)) + 12
    assert plain[name : name + 8] == OURS.ljust(8, b"\0")
    plain[name : name + 8] = THEIRS.encode().ljust(8, b"\0")
    sum_the_state(plain)


def spoil_the_state(plain):
    plain[first_file(plain) + 200] ^= 1


DAMAGE = {
    "empty": (lambda path: path.write_bytes(b""), "vmctl export"),
    "text": (lambda path: path.write_text("some text\n"), "not a zstd file"),
    "other zstd": (lambda path: rewrite(path, bytearray.reverse), "vmctl export"),
    "half": (lambda path: os.truncate(path, path.stat().st_size // 2), "truncated"),
    "no checksum": (lambda path: os.truncate(path, path.stat().st_size - 1), "truncated"),
    "bit": (flip_a_bit, "damaged"),
    "twice": (lambda path: path.write_bytes(path.read_bytes() * 2), "past its last file"),
    "newer": (lambda path: rewrite(path, set_version), "upgrade"),
    "offset": (lambda path: rewrite(path, misplace_the_state), "misplaced"),
    "size": (lambda path: rewrite(path, claim_more_memory), "its ram cannot have"),
    "state": (lambda path: rewrite(path, spoil_the_state), "checksum"),
    "foreign": (lambda path: rewrite(path, claim_another_architecture), f"made on {THEIRS}"),
    "foreign state": (lambda path: rewrite(path, claim_a_foreign_state), f"made on {THEIRS}"),
    "missing": (os.unlink, "No such file"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_is_refused_with_its_cause(store, exported, kind):
    damage, cause = DAMAGE[kind]
    damage(exported)
    with store.unchanged():
        store.refuses("import", exported, "copy", saying=[exported, cause])


def xxh3(data):
    line = run("xxhsum", "-H3", stdin=bytes(data)).out
    return next(int(word[-16:], 16) for word in line.split() if len(word) >= 16)


def sum_the_state(plain):
    (size,) = struct.unpack_from("<Q", plain, first_file(plain))
    state = first_file(plain) + 8 + 16
    struct.pack_into("<Q", plain, state + 16, xxh3(plain[state + 24 : state + size]))


def demand_xop(plain):
    """AMD's last CPU with XOP is from 2016, and QEMU does not emulate it."""
    entry = plain.index(b"MACH", first_file(plain)) + 12 + MACH_FIXED_SIZE + 4
    while CPUID_ENTRY.unpack_from(plain, entry)[0] != 0x80000001:
        entry += CPUID_ENTRY.size
    plain[entry + 21] |= 1 << 3
    sum_the_state(plain)


@pytest.mark.x86
def test_a_cpu_that_lacks_a_feature_refuses_it_by_name(store, exported):
    rewrite(exported, demand_xop)
    with store.unchanged():
        store.refuses("import", exported, "copy", saying=["this one lacks: xop"])


def test_every_format_names_its_architecture_and_a_store_of_another_is_refused(store, exported):
    assert b'"architecture":"%s"' % OURS in run("zstd", "-dc", exported).stdout
    store.vmctl("fork", "first")
    for name in (
        "format",
        "snapshots/*/snapshot.json",
        "snapshots/*/state",
        "vms/*/vm.json",
        "vms/*/layers",
    ):
        assert {OURS in path.read_bytes() for path in store.path.glob(name)} == {True}, name
    store.clear()
    store.vmctl("daemon", "stop")
    (store.path / "format").write_text(f"vmfork-store 1 {THEIRS}\n")
    store.refuses("ps", saying=[f"made on {THEIRS}"])


def test_an_import_does_not_replace_a_snapshot_but_can_be_retried(store, exported):
    with store.unchanged():
        store.refuses("import", exported, "point", saying=["point", "taken"])
    request = {"path": str(exported), "name": "copy", "idempotency_key": "k"}
    assert store.call("snapshot.import", **request) == store.call("snapshot.import", **request)


def test_a_failed_export_keeps_the_file_that_was_there(store, exported):
    before = exported.read_bytes()
    os.truncate(store.path / "snapshots/point/ram", MIB)
    store.refuses("export", "point", exported, saying=["point", "damaged"])
    store.refuses("export", "absent", exported, saying=["absent"])
    assert list(exported.parent.iterdir()) == [exported]
    assert exported.read_bytes() == before


def test_an_export_replaces_nothing_but_a_regular_file(store, exported, scratch):
    os.mkfifo(scratch / "pipe")
    for target in (scratch / "pipe", scratch, f"{scratch}/"):
        store.refuses("export", "point", target, saying=["not a regular file"])
    store.refuses("export", "point", scratch / "no/file", saying=["No such file"])
    store.refuses("export", "point", "-", saying=["path of a file"])


def test_a_group_member_exports_and_imports_with_its_own_rights(store, exported, scratch):
    store.vmctl("daemon", "stop")
    run("vmforkd", "--store", store.path, "--detach", "--group", "nogroup")
    (scratch / "theirs").mkdir()
    os.chown(scratch / "theirs", 65534, 65534)
    scratch.chmod(0o755)

    def call(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        command = ["socat", "-t", "60", "-", f"UNIX-CONNECT:{store.socket}"]
        as_nobody = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
        line = json.dumps(request).encode() + b"\n"
        return json.loads(subprocess.check_output(command, input=line, **as_nobody))

    assert call("snapshot.export", name="point", path=str(exported))["error"]["code"] == 7
    assert call("snapshot.import", name="copy", path=str(exported))["error"]["code"] == 7
    assert "result" in call("snapshot.export", name="point", path=str(scratch / "theirs/file"))
    assert (scratch / "theirs/file").stat().st_uid == 65534
