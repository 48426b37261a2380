"""What the daemon tells of itself: events, metrics and its log."""

import json

import pytest
from harness import kill, run, wait_for
from probe import start_probe
from prometheus_client.parser import text_string_to_metric_families

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]


def story(store, cursor):
    result = store.call("events", cursor=cursor)
    return [f"{event['name']} {event['type']}" for event in result["events"]], result["cursor"]


def test_each_change_is_one_event_in_order(store, probe):
    child = probe.fork("--name", "kid", "--paused")
    child.do("resume")
    child.do("resume")
    child.do("snapshot", "point")
    child.do("hibernate")
    child.tell("ping")
    child.do("rollback", "point")
    child.do("stop")
    child.do("start")
    child.remove()
    told = "created paused running snapshot hibernated running rollback stopped running removed"
    assert story(store, 1)[0] == ["first created", "first running"] + [
        f"kid {word}" for word in told.split()
    ]
    assert store.call("events", cursor=1)["events"][2]["parent"] == probe.id


def test_a_wait_ends_with_an_event_and_a_cursor_outlives_the_daemon(store, probe):
    cursor = store.call("events")["cursor"]
    assert store.call("events", cursor=cursor, timeout_ms=50) == {"events": [], "cursor": cursor}
    waiting, watcher = store.connect(), store.spawn("events", "--since", cursor)
    waiting.send("events", cursor=cursor, timeout_ms=100_000)
    probe.do("pause")
    assert [event["type"] for event in waiting.receive()["result"]["events"]] == ["paused"]

    vmm = probe.pid
    kill(store.daemon_pid())
    kill(vmm)
    store.vmctl("daemon", "start")
    told, cursor = story(store, cursor)
    assert told == ["first paused", "first failed"]
    assert story(store, cursor) == ([], cursor)
    watcher.expect(r"Z paused first\n\S+ failed first\n")


def test_a_gap_in_the_stores_events_is_reported(store, probe):
    cursor = store.call("events")["cursor"]
    probe.do("pause")
    probe.do("resume")
    store.vmctl("daemon", "stop")
    with open(store.path / "events", "r+b") as file:
        size = len(file.read()) // 4
        file.seek(2 * size)
        file.write(b"\xff" * size)
    store.vmctl("daemon", "start")
    assert story(store, cursor)[0] == ["None lost", "first running"]


@pytest.mark.long
def test_old_events_make_way_for_new_ones(store, probe):
    connection = store.connect()
    for method in ["vm.pause", "vm.resume"] * 4200:
        connection.call(method, vm="first")
    store.vmctl("daemon", "stop")
    store.vmctl("daemon", "start")
    told, cursor = story(store, 1)
    while (more := story(store, cursor))[0]:
        told, cursor = told + more[0], more[1]
    assert told == ["None lost"] + ["first paused", "first running"] * 4096


def test_metrics_count_phases_calls_and_vms(store, probe):
    phases = probe.call("vm.fork")["phases"]
    probe.do("hibernate")
    store.refuses("pause", "absent", saying=["absent"])
    families = text_string_to_metric_families(store.vmctl("metrics").out)
    samples = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}

    for phase, ms in phases.items():
        assert samples["vmfork_phase_seconds_bucket", "fork", phase, "+Inf"] == 1
        assert samples["vmfork_phase_seconds_sum", "fork", phase] == pytest.approx(
            ms / 1e3, abs=2e-6
        )
    assert samples["vmfork_phase_seconds_count", "hibernate", "sync"] == 1
    assert samples["vmfork_pause_seconds_count", "fork"] == 1
    assert samples["vmfork_call_failures_total", "vm.pause"] == 1
    assert (samples["vmfork_vms", "running"], samples["vmfork_vms", "hibernated"]) == (1, 1)


def test_the_log_is_json_and_keeps_text_as_text(store):
    run("vmforkd", "--store", store.path, "--detach", "--verbose")
    probe = start_probe(store, "--name", "first")
    store.connect().error("vm.pause", vm='x"\n{}')
    kill(probe.pid)
    log = store.path / "vmforkd.log"
    wait_for(lambda: "signal 9" in log.read_text(), "the failure to be logged")

    lines = [json.loads(line) for line in log.read_text().splitlines()]
    levels = {line["level"]: line for line in lines}
    assert (levels["warning"]["method"], levels["warning"]["target"]) == ("vm.pause", 'x"\n{}')
    assert (levels["error"]["vm"], levels["error"]["name"]) == (probe.id, "first")
    assert {"serving", "created", "call"} <= {line["message"] for line in lines}
