"""vmctl cp, in both directions."""

import hashlib
import os
import random
import stat

import pytest
from harness import MIB

pytestmark = pytest.mark.weight(0.3)


def describe(root):
    def entry(path):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return os.readlink(path)
        return stat.filemode(mode), None if stat.S_ISDIR(mode) else path.read_bytes()

    return {str(path.relative_to(root)): entry(path) for path in root.rglob("*")}


@pytest.mark.parametrize("size", [0, 1, 65537, 3 * MIB])
def test_a_file_goes_in_and_comes_out_unchanged(guest, tmp_path, size):
    data = random.Random(size).randbytes(size)
    (tmp_path / "sent").write_bytes(data)
    guest.store.vmctl("cp", tmp_path / "sent", f"{guest}:/var/file")
    assert guest.sh("md5sum /var/file").split()[0] == hashlib.md5(data).hexdigest()
    guest.store.vmctl("cp", f"{guest}:/var/file", tmp_path / "received")
    assert (tmp_path / "received").read_bytes() == data


def test_a_tree_keeps_its_names_modes_and_links(guest, tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep/er/empty").mkdir(parents=True)
    (tree / "deep/script").write_text("#!/bin/sh\necho ran\n")
    (tree / "deep/script").chmod(0o750)
    for name in ("two words", "-rf", "line\nbreak", "é☃", ".hidden"):
        (tree / name).write_text(name)
    (tree / "link").symlink_to("deep/script")
    (tree / "dangling").symlink_to("nowhere")

    guest.store.vmctl("cp", tree, f"{guest}:/var/tree")
    assert guest.exec("/var/tree/link").out == "ran"
    guest.store.vmctl("cp", f"{guest}:/var/tree", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tree)


def test_a_copy_to_a_directory_lands_inside_it(guest, tmp_path):
    (tmp_path / "note").write_text("hello")
    (tmp_path / "inbox").mkdir()
    guest.store.vmctl("cp", "note", f"{guest}:/home", cwd=tmp_path)
    guest.store.vmctl("cp", f"{guest}:/home/note", "inbox", cwd=tmp_path)
    assert (tmp_path / "inbox/note").read_text() == "hello"


def test_a_missing_source_is_named_and_spares_the_destination(guest, tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("precious")
    guest.store.refuses("cp", f"{guest}:/absent", kept, saying=["/absent"])
    assert kept.read_text() == "precious"

    guest.store.refuses("cp", tmp_path / "absent", f"{guest}:/etc/group", saying=["absent"])
    assert "staff" in guest.sh("cat /etc/group")


def test_a_missing_destination_directory_is_named(guest, tmp_path):
    (tmp_path / "note").write_text("hello")
    guest.store.refuses("cp", tmp_path / "note", f"{guest}:/absent/note", saying=["absent"])
    guest.store.refuses("cp", f"{guest}:/etc/group", tmp_path / "absent/note", saying=["absent"])


def test_a_copy_that_fills_the_guests_filesystem_fails(guest, tmp_path):
    (tmp_path / "large").write_bytes(b"x" * MIB)
    guest.sh("mount -t tmpfs -o size=64k tmpfs /mnt")
    guest.store.refuses("cp", tmp_path / "large", f"{guest}:/mnt/large", saying=["space"])
