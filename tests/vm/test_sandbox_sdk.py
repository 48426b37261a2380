"""The Python SDK, as pip has installed it, and its examples."""

import asyncio
import hashlib
import importlib
import io
import re
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, run, wait_for


@pytest.fixture
def sdk(installed, monkeypatch):
    monkeypatch.syspath_prepend(installed / "sdk")
    return importlib.import_module("vmfork_sandbox")


def old_session(sdk):
    return sdk.SessionSpec("python", sdk.python_session("word = 'kept'").command)


async def use_asynchronously(sdk, service, box, scratch):
    async with sdk.AsyncClient(service.address, service.token) as client:
        box = client.sandbox(box.id)
        await box.upload_tree(scratch / "context", "/tree")
        await box.run("ln -s /etc /tree/out")
        await box.download_tree("/tree", scratch / "back")
        assert (scratch / "back/sub/tool").stat().st_mode & 0o777 == 0o755
        assert [each.type for each in await box.list_files("/tree")] == ["link", "directory"]

        async with await box.spawn("read word; stty size", tty=True) as terminal:
            await terminal.resize(30, 100)
            await terminal.send("\n")
            assert "30 100" in "".join([chunk.text async for chunk in terminal])

        sleeping = asyncio.create_task(box.run("exec sleep 1000"))
        await box.run("until pidof sleep; do usleep 100000; done")
        sleeping.cancel()
        await box.run("while pidof sleep; do usleep 100000; done")


@pytest.mark.weight(30)
@pytest.mark.timeout(1200)
def test_a_python_template_runs_code_forks_warm_and_serves_a_page(
    sdk, installed, service, python_root
):
    service.program = (installed / "prefix/bin/vmfork-sandboxd",)
    url = f"http://{service.start().address}"
    client = sdk.Client(url, service.token)
    preload = "import http.server, threading; loaded = os.getpid()"
    sessions = [sdk.python_session(f"import os; {preload}")]
    client.create_template("python", rootfs=python_root, sessions=sessions, workdir="/work")

    with client.create("python") as box:
        assert (
            box.run_python("n = 41\n\nif n:\n    print(loaded == os.getpid())").stdout == "True\n"
        )
        failed = box.run_python("print('before'); input()")
        assert (failed.exit_code, failed.stdout) == (1, "before\n")
        assert failed.stderr.startswith("Traceback") and failed.stderr.endswith("a line\n")
        assert box.run_python("while True: pass", timeout=1).timed_out

        with box.fork() as child:
            assert child.run_python("n += 1; print(n)").check().stdout == "42\n"
            child.write("index.html", "of the child")
            child.run_python(
                "server = http.server.socketserver.TCPServer(\n"
                "    ('127.0.0.1', 8000), http.server.SimpleHTTPRequestHandler)\n"
                "threading.Thread(target=server.serve_forever).start()"
            ).check()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(child.preview(8000).url) as page:
                assert page.read() == b"of the child"
        assert box.run_python("print(n, os.listdir())").stdout == "41 []\n"
        lost = box.run_python("os._exit(3)")
        assert (lost.exit_code, lost.state_lost) == (3, True)
        assert box.run_python("print('n' in dir(), 'loaded' in dir())").stdout == "False True\n"

    # As a template of release 0.3.0 has it.
    client.create_template("old", rootfs=python_root, sessions=[old_session(sdk)])
    with client.create("old") as box:
        box.session("python").send('"import time; time.sleep(1); 1 / 0"\n', timeout=0.01)
        fine = box.run_python("print(word)")
        assert (fine.exit_code, fine.stdout, fine.stderr) == (0, "kept\n", "")

    env = {"PYTHONPATH": installed / "sdk", "VMFORK_SANDBOX_URL": url}
    env["VMFORK_SANDBOX_TOKEN"] = service.token
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) == 5
    assert run(sys.executable, "-c", example, env=env).out == "42"
    found = run(sys.executable, ROOT / "examples/tree_search.py", "python", 20, env=env).out
    assert found.split("\n") == ["n += 3; n *= 5", "n = 20"]
    assert client.sandboxes() == []
    client.close()


@pytest.mark.weight(8)
def test_the_rest_of_it_works_over_a_socket_and_through_a_restart(
    sdk, service, scratch, layout, busybox_layer
):
    (scratch / "context/sub").mkdir(parents=True)
    (scratch / "context/sub/tool").write_text("#!/bin/sh\necho built")
    (scratch / "context/sub/tool").chmod(0o755)
    (scratch / "Dockerfile").write_text(f"FROM {layout.add([busybox_layer])}\nCOPY . /")
    service.address = str(scratch / "socket")
    client = sdk.Client(service.start().address, service.token)
    template = client.create_template(
        dockerfile=scratch / "Dockerfile", context=scratch / "context", memory="128M"
    )
    assert client.set_pool(template, sdk.Pool(paused=1)).pool == sdk.Pool(0, 1)
    wait_for(lambda: client.template(template.id).ready.paused, "the pool")

    box = client.create(template, ttl=900, env={"A": "b"}, labels={"k": "v"})
    assert client.sandboxes() == [box.info()] and box.info().from_pool
    assert box.run("/sub/tool; echo $A").stdout == "built\nb\n"
    assert box.run(("cat",), stdin=b"\xff\0").stdout_bytes == b"\xff\0"
    with pytest.raises(sdk.CommandError, match="status 2\nwhy"):
        box.run("echo why >&2; exit 2").check()
    *chunks, result = box.stream(r"printf '\303'; sleep 0.3; printf '\251'; exit 5")
    assert ("".join(chunk.text for chunk in chunks), result.exit_code) == ("é", 5)

    data, copy = bytes(range(256)) * 1000, io.BytesIO()
    box.write("a dir/é+&", io.BytesIO(data), mode=0o600)
    box.download("/a dir/é+&", copy)
    assert copy.getvalue() == box.read("a dir/é+&") == data
    assert box.run("md5sum a*/*").stdout.startswith(hashlib.md5(data).hexdigest())
    with pytest.raises(sdk.SandboxError, match="absent") as caught:
        box.read("absent")
    assert (caught.value.status, caught.value.code) == (404, "not_found")

    asyncio.run(use_asynchronously(sdk, service, box, scratch))

    assert box.hibernate().state == "hibernated" and box.wake().state == "running"
    assert box.renew(3600).expires > box.info().created
    saved = box.snapshot("saved")
    client.delete_template(template)
    assert client.templates() == [saved]

    with ThreadPoolExecutor() as threads:
        once = threads.submit(box.run, "echo ran >>/runs; sleep 1000")
        box.run("until test -e /runs; do usleep 100000; done")
        service.stop("kill")
        assert once.exception().code == "interrupted"
        waiting = threads.submit(box.run, "cat /runs")
        service.start()
        assert waiting.result().stdout == "ran\n"
    box.destroy()
    box.destroy()
    assert client.sandboxes() == []
    client.close()
