"""Fixtures for the VM tests, their division among labs, and the logs shown on failure."""

import collections
import itertools
import os
import tempfile
from pathlib import Path

import pytest
import sanitizers
from harness import IS_ARM, LONG, Store, run, wait_for
from images import Layout
from networks import host_state
from probe import start_probe
from sandboxes import Service
from users import ordinary_user


def pytest_addoption(parser):
    parser.addoption(
        "--queue",
        type=Path,
        metavar="DIR",
        help="divide the modules among the runs that name this directory, empty at first",
    )
    parser.addoption(
        "--daemon",
        choices=("sanitized", "shipped"),
        default="sanitized",
        help="the build of vmforkd to test (default sanitized)",
    )


def pytest_configure(config):
    for marker in (
        "weight(n): takes about as long as n boots of a small guest; the default is 1",
        "shipped: measures vmforkd, and so never gets the sanitized one",
    ):
        config.addinivalue_line("markers", marker)
    sanitizers.collect_reports()


def pytest_collection_modifyitems(config, items):
    unwanted = ["long"] * (not LONG) + ["x86"] * IS_ARM
    wanted = [item for item in items if not any(map(item.get_closest_marker, unwanted))]
    config.hook.pytest_deselected(items=list(set(items) - set(wanted)))
    items[:] = wanted


def weight(item):
    marker = item.get_closest_marker("weight")
    return marker.args[0] if marker else 1


def take_from_queue(items, queue):
    """Yields the tests of each module that no other run has taken, the heaviest module first."""
    modules = collections.defaultdict(list)
    for item in items:
        modules[item.path].append(item)
    for path, tests in sorted(modules.items(), key=lambda module: -sum(map(weight, module[1]))):
        try:
            (queue / path.name).mkdir()
        except FileExistsError:
            continue
        yield from tests


def pytest_runtestloop(session):
    """Leaves it to pytest's own loop unless there is a queue, and tests to run."""
    queue = session.config.getoption("queue")
    if not queue or session.testsfailed or session.config.option.collectonly:
        return None
    tests = itertools.chain(take_from_queue(session.items, queue), [None])
    for item, following in itertools.pairwise(tests):
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_shipped = item.get_closest_marker("shipped") or item.config.getoption("daemon") == "shipped"
    os.environ["PATH"] = sanitizers.SHIPPED_PATH if is_shipped else sanitizers.sanitized_path()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        item.has_failed = True
        # Now too, since a long run may be stopped before its summary.
        terminal = item.config.get_terminal_writer()
        terminal.line("\n" + "\n".join(report.longreprtext.splitlines()[-25:]))
        for store in Store.in_use:
            report.sections.extend((str(path), text) for path, text in store.logs())
            report.sections.extend(store.threads())


@pytest.fixture(scope="session", autouse=True)
def no_late_reports():
    """Each store checks for a sanitizer's reports as it closes. This finds any after the last."""
    yield
    sanitizers.assert_no_reports()


def directory_from(variable, cure):
    assert os.environ.get(variable), f"{variable} is not set: {cure}"
    return Path(os.environ[variable]).resolve()


def scratch_directory():
    """A directory with a short path, as a socket needs, on the filesystem under test."""
    parent = directory_from("VMFORK_STORE", "run the tests under tools/lab")
    return tempfile.TemporaryDirectory(prefix="t", dir=parent)


@pytest.fixture
def scratch():
    with scratch_directory() as path:
        yield Path(path)


@pytest.fixture
def store():
    with scratch_directory() as path, Store(path) as store:
        yield store


@pytest.fixture
def user(store, scratch):
    """Makes `store` and `scratch` an ordinary user's."""
    with ordinary_user(store, scratch):
        yield


@pytest.fixture
def probe(store):
    """A probe guest named "first", in a store of its own."""
    return start_probe(store, "--name", "first")


@pytest.fixture
def clean_host():
    """The kernel removes the links of earlier tests in its own time."""
    wait_for(lambda: not any("vmf" in name for name in host_state()["links"]), "links to go")
    return host_state()


def image_directory(name):
    variable = f"VMFORK_IMAGE_{name.upper().replace('-', '_')}"
    return directory_from(variable, f"set it to what `tests/images/build {name}` prints")


def local_copy(tmp_path_factory, image, name):
    """The emulated host reads the image cache slowly, and the daemon cannot reflink from it."""
    copy = tmp_path_factory.mktemp(image) / name
    run("cp", "-a", "--sparse=always", image_directory(image) / name, copy, deadline=500)
    return copy


@pytest.fixture(scope="session")
def busybox(tmp_path_factory):
    return local_copy(tmp_path_factory, "busybox", "rootfs.ext4")


@pytest.fixture
def busybox_directory(tmp_path_factory):
    return local_copy(tmp_path_factory, "busybox", "rootfs")


@pytest.fixture(scope="session")
def debian(tmp_path_factory):
    return local_copy(tmp_path_factory, "debian", "rootfs.ext4")


@pytest.fixture(scope="session")
def python_root(tmp_path_factory):
    return local_copy(tmp_path_factory, "python", "rootfs.ext4")


@pytest.fixture
def developer(tmp_path_factory):
    return local_copy(tmp_path_factory, "developer", "rootfs.ext4")


@pytest.fixture(scope="session")
def debian_oci():
    return image_directory("debian-oci")


@pytest.fixture(scope="session")
def cloud_kernel(tmp_path_factory):
    """The options that boot it."""
    kernel = local_copy(tmp_path_factory, "cloud-kernel", "vmlinuz")
    initrd = local_copy(tmp_path_factory, "cloud-kernel", "initrd")
    return ("--kernel", kernel, "--initrd", initrd)


@pytest.fixture(scope="session")
def installed():
    return directory_from("VMFORK_INSTALLED", "set it to what tests/install/prepare has filled")


@pytest.fixture(scope="session")
def clients():
    return directory_from("VMFORK_CLIENTS", "set it to what tests/clients/prepare prints")


@pytest.fixture
def interpreter(tmp_path_factory):
    return local_copy(tmp_path_factory, "interpreter", "rootfs.ext4")


@pytest.fixture(scope="session")
def list_tree():
    return image_directory("busybox") / "rootfs/usr/local/bin/list-tree"


@pytest.fixture(scope="session")
def busybox_layer():
    return run("tar", "-C", image_directory("busybox") / "rootfs", "-c", ".").stdout


@pytest.fixture
def layout(scratch):
    return Layout(scratch / "layout")


@pytest.fixture(scope="module")
def module_store():
    with scratch_directory() as path, Store(path) as store:
        store.shared_guest = None
        yield store


@pytest.fixture
def guest(request, module_store, busybox):
    """A busybox VM that a module's tests share. A test that disturbs it works on a fork of it.

    Whatever else a test made is removed after it. So is the VM if the test failed, lest the next
    one fail for the same reason.
    """
    store = module_store
    if not store.shared_guest:
        store.shared_guest = store.boot(busybox, *getattr(request.module, "GUEST_OPTIONS", ()))
    yield store.shared_guest
    store.clients.close()
    if hasattr(request.node, "has_failed"):
        store.shared_guest = None
    store.clear(keep=[store.shared_guest.id] if store.shared_guest else [])


@pytest.fixture
def service(store, scratch):
    """A vmfork-sandboxd that has yet to be started."""
    with Service(store, scratch) as service:
        yield service


@pytest.fixture(scope="module")
def module_service(module_store, busybox):
    with scratch_directory() as path, Service(module_store, Path(path)) as service:
        service.start().build("box", busybox, workdir="/work", env={"FROM_TEMPLATE": "yes"})
        yield service


@pytest.fixture
def shared_service(module_service):
    """One that a module's tests share, in which the first tenant has the busybox template "box"."""
    yield module_service
    module_service.clear(keep="box")
