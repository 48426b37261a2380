"""Shared folders: live both ways, confined, and copied for a clone."""

import os
import re
import stat

import pytest
from harness import Vm, kill, program, read_proc, run, wait_for
from sandboxes import NOBODY


@pytest.fixture
def folder(scratch):
    path = scratch / "folder"
    path.mkdir()
    (path / "note").write_text("first")
    return path


def servers(store):
    return store.processes(["vmfork-folder"])


@pytest.mark.weight(3)
def test_edits_go_both_ways_and_none_leaves_the_folder(store, scratch, busybox, folder):
    (scratch / "secret").write_text("outside")
    (folder / "out").symlink_to(scratch)
    (folder / "node_modules").mkdir()
    (folder / "node_modules/host").touch()
    mounts = ("-v", f"{folder}:/home", "-v", "/home/node_modules", "-v", f"{folder}:/ro:ro")
    vm = store.boot(busybox, *mounts, "-v", f"{folder}/note:/etc/note")
    assert vm.sh("ls /home; ls /home/node_modules; cat /etc/note").split() == [
        *("node_modules", "note", "out", "first")
    ]

    watcher = vm.spawn("watch-folder /home")
    watcher.expect("watching")
    (folder / "note.new").write_text("second")
    (folder / "note.new").rename(folder / "note")
    watcher.expect(r"note\n")
    vm.wait_until("grep -q second /home/note && grep -q second /etc/note")

    vm.sh("""
        cd /home; mkdir -p a/b; seq 100000 >a/b/f; mv a c; ln -s b/f c/link; ln c/b/f hard
        echo more >>note; touch node_modules/guest; cp /bin/busybox tool; chmod 6755 tool
        echo mine >owned; chown app:staff owned; ./tool true || [ $? = 127 ]
    """)
    assert (folder / "c/link").read_text().split() == [str(n + 1) for n in range(100000)]
    assert (folder / "note").read_text() == "secondmore\n"
    assert (folder / "hard").stat().st_nlink == 2
    assert os.listdir(folder / "node_modules") == ["host"]
    assert stat.S_IMODE((folder / "tool").stat().st_mode) == 0o755
    assert vm.sh("stat -c %U:%G /home/owned") == "app:staff"
    for script in ("cat /home/out/secret", "mknod /home/disk b 8 0", "touch /ro/new"):
        assert vm.exec("sh", "-c", script, status=None).returncode == 1, script
    assert vm.exec("sh", "-c", "mount -o remount,rw /ro; touch /ro/new", status=1).err
    assert not (folder / "new").exists()

    vm.remove()
    wait_for(lambda: not servers(store), "the servers to go")


@pytest.mark.weight(3)
def test_one_listing_answers_many_lookups_until_something_changes(store, busybox, folder):
    for directory in "many", "ours", "theirs":
        (folder / directory).mkdir()
        for number in range(200 if directory == "many" else 10):
            (folder / directory / str(number)).write_text("x" * number)
    vm = store.boot(busybox, "-v", f"{folder}:/home")

    def requests():
        # The server reads each in two parts.
        counts = [read_proc(f"/proc/{pid}/io") for pid in servers(store)]
        return sum(int(re.search(r"syscr: (\d+)", each)[1]) for each in counts) // 2

    before = requests()
    assert vm.sh("cd /home/many; stat -c %s $(seq 0 199)").split() == list(map(str, range(200)))
    assert 0 < requests() - before < 100

    (folder / "twin").hardlink_to(folder / "ours/9")
    script = "cd /home/ours; stat 0 1 2 3 >/dev/null; echo >>../twin; stat -c %s 9"
    assert vm.sh(script) == "10"

    watcher = vm.spawn("cd /home/theirs; stat 0 1 2 3; exec watch-folder .")
    watcher.expect("watching")
    (folder / "theirs/8").unlink()
    os.truncate(folder / "theirs/9", 99)
    watcher.expect(r"9\n")
    assert vm.sh("cd /home/theirs; [ ! -e 8 ] && stat -c %s 9") == "99"


@pytest.mark.weight(5)
def test_a_clone_has_a_copy_and_open_files_go_on(store, scratch, busybox, folder):
    (scratch / "repo").mkdir()
    (scratch / "repo/code").write_text("base")
    vm = store.boot(busybox, "-v", f"{folder}:/data", "-v", f"{scratch}/repo:/repo:O")
    vm.detach("sh", "-c", "mkfifo /run/say; exec cat <>/run/say >/data/log")
    vm.wait_until("[ -e /data/log ]")

    def say(who, word):
        who.sh(f"echo {word} >/run/say; until grep -q {word} /data/log; do sleep 0.1; done")
        return who.sh("cat /data/log").split()

    say(vm, "one")
    vm.sh("echo ed >>/repo/code")
    child, sharer = vm.fork(), vm.fork("--share-volumes")
    assert say(child, "child") == ["one", "child"]
    child.sh("rm /data/note; echo child >/repo/code")
    sharer.sh("touch /data/shared")
    assert vm.sh("cat /repo/code /data/note") == "baseed\nfirst"
    assert (scratch / "repo/code").read_text() == "base"

    vm.do("hibernate")
    say(vm, "woken")
    store.vmctl("daemon", "stop")
    say(vm, "restarted")
    vm.do("snapshot", "kept")
    for pid in servers(store):
        kill(pid)
    assert say(vm, "last") == ["one", "woken", "restarted", "last"]
    assert f"{folder} is as it was" in vm.do("rollback", "kept").err
    assert say(vm, "again") == ["one", "woken", "restarted", "again"]
    assert (folder / "log").read_text().split() == ["one", "woken", "restarted", "last"]
    assert sorted(os.listdir(folder)) == ["log", "note", "shared"]

    store.vmctl("export", "kept", scratch / "export")
    store.vmctl("import", scratch / "export", "foreign")
    foreign = vm.restore("foreign")
    assert not foreign.exec("cat", "/data/note", status=None).out
    assert str(scratch) not in str(foreign.inspect()["mounts"])


@pytest.mark.weight(5)
def test_a_named_volume_is_shared_starts_from_the_image_and_outlives_its_vms(store, busybox):
    first = store.boot(busybox, "-v", "homes:/home", "-v", "fast:/var:block", "--name", "first")
    second = store.boot(busybox, "-v", "homes:/mnt")
    first.sh("echo hello >/home/app/note; echo disk >/var/note; sync")
    assert second.sh("stat -c %U /mnt/app; cat /mnt/app/note").split() == ["app", "hello"]
    child = first.fork()
    child.sh("echo child >/home/app/note")
    store.refuses("volume", "rm", "homes", saying=["first"])
    store.refuses("run", "-d", "--rootfs", busybox, "-v", "fast:/x", saying=["disk of first"])
    store.vmctl("rm", "-f", first, second, child)

    assert store.vmctl("volume", "ls", "-q").out.split() == ["fast", "homes"]
    last = store.boot(busybox, "-v", "homes:/a", "-v", "fast:/b")
    assert last.sh("cat /a/app/note /b/note").split() == ["hello", "disk"]
    last.remove()
    store.vmctl("volume", "rm", "homes", "fast")
    assert store.vmctl("volume", "ls", "-q").out == ""


@pytest.mark.weight(2)
def test_a_folder_is_served_with_the_rights_of_who_asked(store, scratch, busybox, folder):
    scratch.chmod(0o755)
    os.chown(folder, 65534, 65534)
    (folder / "note").chmod(0o600)
    run("cp", busybox, scratch / "root")
    run("vmforkd", "--store", store.path, "--detach", "--group", "nogroup")
    env = store.env | {"HOME": "/nonexistent", "LD_LIBRARY_PATH": program("vmctl").parent}
    options = ("-m", "128m", "--rootfs", scratch / "root", "-v", f"{folder}:/data")
    vm = Vm(store, run(*NOBODY, "vmctl", "run", "-d", *options, env=env).out)

    assert "denied" in vm.exec("cat", "/data/note", status=1).err
    assert vm.sh("touch /data/new; chown app /data/new; stat -c %U /data/new") == "app"
    assert (folder / "new").stat().st_uid == 65534
    store.refuses("fork", vm, saying=["note", "denied"])


@pytest.mark.weight(0.5)
def test_a_mistaken_mount_is_named(store, busybox):
    with store.unchanged():
        for mount, saying in {
            "/absent:/a": "/absent",
            "/tmp:relative": "relative",
            "/tmp:/a:rx": '"rx"',
            "name:/a:O": '"O"',
            "/tmp:/": "nothing can be mounted on /",
            "b@d:/a": "b@d",
        }.items():
            store.refuses("run", "-d", "--rootfs", busybox, "-v", mount, saying=[saying])


PACKAGES = r"""
cd /mnt; mkdir -p project/left
git init -q; git config user.name app; git config user.email app@example.org
echo '{"name": "left", "version": "1.0.0", "bin": "index.js"}' >project/left/package.json
printf '#!/usr/bin/env node\nconsole.log("npm")' >project/left/index.js
git add .; git commit -qm first; git checkout -qb other; git mv project/left left
git commit -qm moved; git gc -q; git fsck

mkdir -p project; cd project; npm pack --offline --silent ../left >/dev/null
npm install --offline --silent --no-audit ./left-1.0.0.tgz; node_modules/.bin/left
pip install -q --no-index --no-compile --target site /usr/share/python-wheels/setuptools-*.whl
ls -d site/setuptools
"""


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.weight(40)
def test_git_npm_and_pip_work_in_a_folder(store, folder, developer):
    vm = store.boot(developer, "-v", f"{folder}:/mnt", memory="512M")
    assert vm.sh(PACKAGES, deadline=1500).split() == ["npm", "site/setuptools"]
    assert run("git", "-C", folder, "log", "--format=%s").out.split() == ["moved", "first"]
    run("git", "-C", folder, "fsck", "--strict")
    assert (folder / "project/node_modules/.bin/left").is_symlink()
