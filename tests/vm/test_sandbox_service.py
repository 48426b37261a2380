"""vmfork-sandboxd before any VM is involved: its options, tokens, routes and refusals."""

import json
import signal
import socket

import pytest
from clients import Stream
from harness import MIB, run, wait_for
from sandboxes import Tenant, api

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.2)]


def test_it_describes_itself_and_needs_no_token_for_that(service):
    stranger = Tenant(service.start(), None)
    assert stranger.call("GET", "/healthz")["version"] == service.store.call("version")["version"]
    assert stranger.call("GET", "/openapi.json")["paths"] == api()["paths"]


def test_every_other_route_needs_a_token(service):
    service.start()
    for pattern, path in api()["paths"].items():
        for method in (key for key in path if key != "parameters" and "security" not in path[key]):
            for token, saying in (None, "token is needed"), ("secret-3", "no such token"):
                reply = Tenant(service, token).refuses(
                    method.upper(), pattern, status="401 unauthorized", saying=saying
                )
                assert reply.headers["WWW-Authenticate"] == "Bearer"
    for header in ("secret-1", "Basic secret-1", "Bearer", "Bearer secret-", "Bearer secret-11"):
        headers = {"Authorization": header}
        service.refuses("GET", "/v1/sandboxes", headers=headers, status="401 unauthorized")
    assert service.call("GET", "/v1/sandboxes", headers={"Authorization": "bearer  secret-1"})


def test_a_bad_request_is_told_what_is_wrong(service):
    service.start()
    service.refuses("GET", "/v2", status="404 not_found", saying="/openapi.json")
    reply = service.refuses("PUT", "/v1/sandboxes", status="405 method_not_allowed")
    assert reply.headers["Allow"] == "GET, POST"
    service.refuses("GET", "/v1/sandboxes/../templates", status="404 not_found")
    service.refuses("GET", "/v1/sandboxes/x/files", status="400 invalid", saying="path")

    for body, saying in [
        (b"{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "must be object"),
        (b"", "template is missing"),
        ({"template": 5}, "must be string"),
        ({"template": "../x"}, "letters"),
        ({"template": "x", "tll_ms": 5}, "unknown field tll_ms"),
        ({"template": "x", "mounts": [{"type": "bind", "source": "/"}]}, "unknown field mounts"),
        ({"template": "x", "ttl_ms": -1}, "at least 1"),
        ({"template": "x", "env": {"A=B": ""}}, "name without ="),
    ]:
        service.refuses("POST", "/v1/sandboxes", body, status="400 invalid", saying=saying)
    saved = b'\xef\xbb\xbf{\r\n"template": "x"\r\n}\r\n'
    service.refuses("POST", "/v1/sandboxes", saved, status="404 not_found", saying="template: x")

    for spec, saying in [
        ({}, "one source"),
        ({"image": "x", "rootfs": "/x"}, "one source"),
        ({"rootfs": "relative"}, "absolute"),
        ({"rootfs": "/absent"}, "No such file"),
        ({"rootfs": "/usr", "memory": "lots"}, "lots"),
        ({"rootfs": "/usr/share/dict", "pool": "many"}, "type of pool"),
        ({"dockerfile": "FROM a\nFROM b"}, "line 2"),
    ]:
        service.refuses("POST", "/v1/templates", spec, status="400 invalid", saying=saying)


def test_an_oversized_body_is_refused_however_it_is_sent(service):
    service.start()
    piece = b" " * MIB
    for body in (piece * 33, iter([piece] * 33)):
        service.refuses("POST", "/v1/templates", body, status="413 too_large", saying="32 MiB")

    with service.connect() as client:
        stream = Stream(client.fileno(), client.fileno())
        stream.send("POST /v1/templates HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer secret-1\r\n")
        stream.send(f"Content-Length: {1 << 50}\r\n\r\n")
        stream.expect("^HTTP/1.1 413 ")


def test_a_template_cannot_be_made_of_the_services_secrets(service, scratch):
    (scratch / "offered").mkdir()
    (scratch / "offered/link").symlink_to("/etc")
    service.start()
    for path in (scratch, service.token_file, service.state, service.store.path, "/", "/proc/self"):
        service.refuses("POST", "/v1/templates", {"rootfs": str(path)}, status="403 forbidden")
    image = {"image": f"docker-archive:{service.token_file}"}
    service.refuses("POST", "/v1/templates", image, status="403 forbidden")

    service.stop()
    service.start("--sources", scratch / "offered")
    for path in ("/etc", "/absent", scratch / "offered/link", scratch / "offered/.."):
        spec = {"rootfs": str(path)}
        service.refuses("POST", "/v1/templates", spec, status="403 forbidden", saying="offers")


def test_tokens_are_read_again_and_a_bad_file_changes_nothing(service):
    service.start()
    service.token_file.write_bytes(b"\xef\xbb\xbf# Ours\r\n\r\n  secret-3  memory=512m \r\n")
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: service.request("GET", "/v1/sandboxes").status == 401, "the token to go")

    service.token_file.write_text("secret-4\nsecret-5 secret-6\n")
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "line 2" in service.log.read_text(), "a complaint")
    assert Tenant(service, "secret-3").ids() == []
    assert "secret-" not in service.log.read_text()
    assert all(json.loads(line)["level"] for line in service.log.read_text().splitlines())


def test_one_tenants_open_requests_leave_room_for_another(service):
    service.token_file.write_text("secret-1 requests=2\nsecret-2\n")
    service.start("--client-timeout", "3s")
    head = b"POST /v1/sandboxes HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer secret-1\r\n"
    with service.connect() as one, service.connect() as two:
        for client in (one, two):
            client.sendall(head + b"Expect: 100-continue\r\nContent-Length: 9\r\n\r\n")
            assert b" 100 " in client.recv(100)
        reply = service.refuses("GET", "/v1/sandboxes", status="429 busy", saying="quota is 2")
        assert reply.headers["Retry-After"] == "1"
        assert service.second.ids() == []
        assert one.recv(100) == two.recv(100) == b""
    wait_for(lambda: service.request("GET", "/v1/sandboxes").status == 200, "room")


def test_metrics_are_a_tenants_own_unless_its_token_says_otherwise(service):
    service.token_file.write_text("secret-1 name=first\nsecret-2 name=second metrics=all\n")
    service.start().ids()
    service.second.ids()
    assert service.metric("requests_total", tenant="first", status="200") == 1
    assert service.metric("requests_total", tenant="second") == 0
    assert service.second.metric("requests_total", tenant="first") == 3


def test_it_listens_on_a_path_and_replaces_only_a_dead_socket(service, scratch):
    service.address = str(scratch / "socket")
    service.start().stop("kill")
    assert service.start().ids() == []
    assert "in use" in run(*service.command(), status=1).err
    assert "in use" in run(*service.command("--listen", service.token_file), status=1).err
    assert "another vmfork-sandboxd" in run(*service.command("--listen", ":0"), status=1).err
    assert service.second.ids() == []


def test_it_does_not_start_on_a_mistake(service, scratch):
    (scratch / "empty").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, saying in [
            (("--listen", f"127.0.0.1:{taken.getsockname()[1]}"), "in use"),
            (("--listen", "8080"), "127.0.0.1:8080"),
            (("--listen", "127.0.0.1:65536"), "65535"),
            (("--token-file", scratch / "absent"), "No such file"),
            (("--token-file", scratch / "empty"), "has no token"),
            (("--pool-cap", "many"), "many"),
            (("--preview-url", "https://example.com"), "{token}"),
        ]:
            assert saying in run(*service.command(*options), status=1).err

    service.start().stop()
    (service.state / "sandboxes/0123456789ab.json").write_text("{")
    assert "0123456789ab.json" in run(*service.command(), status=1).err
    (service.state / "service.json").write_text('{"version": 2}')
    assert "upgrade vmfork" in run(*service.command(), status=1).err
