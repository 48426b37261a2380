"""E2B's SDKs, MCP's client, and our TypeScript and Go SDKs. Their scripts are in tests/clients."""

import shutil
import sys
from pathlib import Path

import pytest
from conftest import scratch_directory
from harness import ROOT, run
from sandboxes import Service

pytestmark = pytest.mark.timeout(1800)

# E2B's SDKs may insist on this form.
TOKEN = "e2b_" + "0" * 40


@pytest.fixture(scope="module")
def service(module_store, python_root):
    with scratch_directory() as path, Service(module_store, Path(path)) as service:
        service.token_file.write_text(f"{TOKEN} name=first\n")
        service.token = TOKEN
        files = [
            {"path": "/etc/passwd", "content": "root:x:0:0::/root:\nuser:x:9:9::/home/user:\n"}
        ]
        setup = "install -d -o user /home/user && umask 77 && echo root:x: >/etc/shadow"
        spec = {"files": files, "setup": setup, "user": "user", "disk_size": "512M"}
        service.start().build("base", python_root, workdir="/home/user", python={}, **spec)
        yield service


@pytest.fixture
def client(service, installed, scratch):
    def run_client(*command):
        url = f"http://{service.address}"
        env = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": TOKEN}
        env |= {"VMFORK_SANDBOX_URL": url, "VMFORK_SANDBOX_TOKEN": TOKEN}
        env |= {"PYTHONPATH": installed / "sdk", "TMPDIR": scratch}
        return run(*command, env=env, cwd=scratch, deadline=1500)

    yield run_client
    for sandbox in service.ids():
        service.call("DELETE", f"/v1/sandboxes/{sandbox}")


@pytest.mark.weight(25)
def test_e2b_from_pypi(client, clients):
    client(clients / "python/bin/python", ROOT / "tests/clients/e2b_python.py")


@pytest.mark.weight(6)
@pytest.mark.parametrize("script", ["e2b.mjs", "typescript.mjs"])
def test_javascript(client, clients, script):
    client(shutil.which("node"), clients / script)


@pytest.mark.weight(3)
def test_go(client, clients):
    assert client(clients / "go-tests").out == "PASS"


@pytest.mark.long
@pytest.mark.weight(12)
def test_mcp(client, clients, installed):
    script = ROOT / "tests/clients/mcp_client.py"
    client(clients / "python/bin/python", script, installed / "sdk/bin/vmfork-mcp")


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.weight(80)
def test_five_forks_give_five_plots_in_each_sdk(service, client, clients, scratch, interpreter):
    preamble = "import matplotlib.pyplot as plt; plt.plot([1]); plt.show()"
    spec = {"name": "plots", "rootfs": str(interpreter), "python": {"preamble": preamble}}
    service.deadline = 1200  # Importing Matplotlib takes an emulated host minutes.
    service.call("POST", "/v1/templates", spec)
    for command in (
        (sys.executable, ROOT / "examples/five_plots/main.py"),
        (shutil.which("node"), clients / "main.mjs"),
        (clients / "five-plots",),
    ):
        best = client(*command, "plots").out.split()[0]
        plots = list(scratch.glob("*.png"))
        assert len({plot.read_bytes() for plot in plots}) == 5
        assert service.ids() == [best]
        service.call("DELETE", f"/v1/sandboxes/{best}")
        for plot in plots:
            plot.unlink()
