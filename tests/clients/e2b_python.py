"""E2B's Python SDKs against the service that E2B_API_URL names, which has the template "base"."""

import io
import os
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import e2b
import e2b_code_interpreter
from e2b import Sandbox, Template


def fails(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        return str(error)
    raise AssertionError(f"{call} did not raise {kind}")


def fetch(url, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(urllib.request.Request(url, headers=headers)).read()


def commands(box):
    assert box.commands.run("echo $WORD $(id -un) $PWD").stdout == "hello user /home/user\n"
    assert "3" in fails(e2b.CommandExitException, box.commands.run, "exit 3", user="root")
    fails(e2b.TimeoutException, box.commands.run, "sleep 1000", timeout=1)

    cat = box.commands.run("cat", background=True, stdin=True, timeout=0)
    cat.disconnect()
    assert [each.args[-1] for each in box.commands.list() if each.pid == cat.pid] == ["cat"]
    again = box.commands.connect(cat.pid)
    box.commands.send_stdin(cat.pid, "typed")
    box.commands.close_stdin(cat.pid)
    assert again.wait().stdout == "typed"
    assert not box.commands.kill(cat.pid)

    terminal, seen = box.pty.create(e2b.PtySize(rows=24, cols=80)), bytearray()
    box.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=seen.extend)
    assert b"30 100" in seen


def files(box):
    assert box.files.make_dir("dir") and not box.files.make_dir("dir")
    watch = box.files.watch_dir("dir", recursive=True)
    box.files.write_files([{"path": 'dir/a "b"', "data": "one\r\n"}, {"path": "dir/c", "data": ""}])
    box.files.write("dir/big", io.BytesIO(bytes(200_000)), gzip=True, metadata={"by": "me"})
    assert {event.name for event in watch.get_new_events()} == {'a "b"', "c", "big"}
    watch.stop()
    sizes = [(each.name, each.size, each.metadata) for each in box.files.list("dir")]
    assert sizes == [('a "b"', 5, None), ("big", 200_000, {"by": "me"}), ("c", 0, None)]
    assert box.files.rename('dir/a "b"', "note").owner == "user"
    assert fetch(box.download_url("note")) == b"one\r\n"
    assert "401" in fails(urllib.error.HTTPError, fetch, box.download_url("note") + "x")
    fails(e2b.FileNotFoundException, box.files.read, "absent")
    assert "denied" in fails(e2b.SandboxException, box.files.read, "/etc/shadow")
    assert "root:" in box.files.read("/etc/shadow", user="root")


def interpreter(box):
    box = e2b_code_interpreter.Sandbox.connect(box.sandbox_id)
    assert box.run_code("n = 41; print(n)").logs.stdout[0].startswith("41")
    assert box.run_code("1 / 0").error.name == "ZeroDivisionError"
    assert [each.id for each in box.list_code_contexts()] == ["default"]

    # Its host name gives no more than its port would.
    address = os.environ["E2B_API_URL"] + "/contexts"
    assert "403" in fails(urllib.error.HTTPError, fetch, address, Host=box.get_host(49999))
    box.run_code(
        "import http.server as h, socketserver as s, threading as t\n"
        "server = s.TCPServer(('127.0.0.1', 8000), h.SimpleHTTPRequestHandler)\n"
        "t.Thread(target=server.serve_forever).start()"
    )
    assert fetch(os.environ["E2B_API_URL"] + "/note", Host=box.get_host(8000)) == b"one\r\n"


def lifecycle(box):
    assert box.get_metrics()[0].mem_used > 0
    (child,) = box.fork()
    assert box.pause() and not box.is_running()
    query = e2b.SandboxQuery(metadata={"a b": "c&d"}, state=[e2b.SandboxState.PAUSED])
    assert [each.sandbox_id for each in Sandbox.list(query).next_items()] == [box.sandbox_id]
    assert box.connect().files.exists("note")
    waiting = box.commands.run("sleep 1000", background=True)
    assert box.kill() and not box.kill()
    assert "was killed" in str(fails(e2b.TimeoutException, waiting.wait))

    saved = child.create_snapshot(name="saved")
    child.kill()
    assert [each.snapshot_id for each in Sandbox.list_snapshots().next_items()] == ["saved"]
    return saved.snapshot_id


def build(base):
    with tempfile.TemporaryDirectory() as context:
        Path(context, "copied").write_text("file")
        steps = Template(file_context_path=context).from_template(base).set_envs({"A": 'b "c"'})
        Template.build(steps.copy("copied", "sub/").run_cmd("echo $A >>sub/copied"), "built:v1")
    with Sandbox.create("built:v1") as box:
        assert box.commands.run("cat note sub/copied").stdout == 'one\r\nfileb "c"\n'
    assert Sandbox.delete_snapshot(base) and not Template.exists(base)


fails(e2b.AuthenticationException, Sandbox.create, api_key="e2b_" + "1" * 40)
sandbox = Sandbox.create(envs={"WORD": "hello"}, metadata={"a b": "c&d"}, timeout=1800)
commands(sandbox)
files(sandbox)
interpreter(sandbox)
build(lifecycle(sandbox))
assert Sandbox.list().next_items() == []
