"""Previews: HTTP and WebSocket to one port of one sandbox, for whoever has the URL."""

import json
import random
import time
from datetime import datetime
from urllib.parse import urlsplit

import pytest
from clients import Stream
from harness import MIB, wait_for

pytestmark = pytest.mark.weight(2)

# Port 80 serves files. Port 81 keeps the request's head, sends the file "reply", and then echoes.
SERVERS = r"""
echo hello >index.html
mkdir folder
cat >answer <<'END'
while read -r line && [ ${#line} -gt 1 ]; do echo "$line"; done >request
cat reply
exec cat
END
httpd -p 127.0.0.1:80
nc -ll -p 81 -e sh answer >/dev/null 2>&1 &
until [ $(netstat -ltn | grep -c LISTEN) = 2 ]; do usleep 100000; done
"""
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture
def service(shared_service):
    return shared_service


@pytest.fixture
def box(service):
    box = service.create()
    box.sh(SERVERS)
    return box


def scripted(box, reply):
    box.tenant.call("PUT", box.file("reply"), reply)
    return box.post("previews", port=81)["url"]


def refusal(reply):
    return reply.status, json.loads(reply.body)["error"]["code"]


def test_it_serves_pages_wakes_the_sandbox_and_outlasts_the_service(service, box):
    preview = box.post("previews", port=80)
    url, data = preview["url"], random.Random(3).randbytes(MIB)
    service.call("PUT", box.file("a b"), data)
    assert service.fetch(url).body == b"hello\n"
    assert service.fetch(url + "a%20b?query").body == data
    assert service.fetch(url + "a%20b", "HEAD").headers["Content-Length"] == str(MIB)
    assert service.fetch(url + "absent").status == 404
    assert service.fetch(url[:-1]).headers["Location"] == urlsplit(url).path
    assert service.fetch(url + "folder").headers["Location"] == urlsplit(url).path + "folder/"
    assert service.fetch(f"http://{preview['token']}.example.test/index.html").body == b"hello\n"

    box.post("hibernate")
    service.stop()
    assert service.start().fetch(url).body == b"hello\n"
    assert box.get()["state"] == "running"


def test_a_token_is_for_one_port_of_one_sandbox_until_it_expires(service, box):
    preview = box.post("previews", port=80)
    token = preview["token"]
    for at in range(0, len(token), 3):
        forged = token[:at] + "01"[token[at] == "0"] + token[at + 1 :]
        assert refusal(service.fetch(f"/preview/{forged}/")) == (403, "forbidden")
    bearer = {"Authorization": f"Bearer {token}"}
    service.refuses("GET", box.path, headers=bearer, status="401 unauthorized")

    closed = service.fetch(box.post("previews", port=82)["url"])
    assert refusal(closed) == (502, "bad_gateway") and b"82" in closed.body
    # A request that is under way at that instant would be cut off.
    brief = box.post("previews", port=80, ttl_ms=1)
    end = datetime.fromisoformat(brief["expires"]).timestamp()
    wait_for(lambda: time.time() > end, "it to expire")
    assert refusal(service.fetch(brief["url"])) == (403, "expired")
    box.destroy()
    assert refusal(service.fetch(preview["url"])) == (404, "not_found")


def test_the_guest_gets_no_bearer_token_and_answers_only_its_own_request(service, box):
    url = scripted(box, OK + b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged")
    with service.connect() as client:
        stream = Stream(client.fileno(), client.fileno())
        stream.send(f"GET {urlsplit(url).path}a?b=%20 HTTP/1.1\r\nHost: x\r\nCookie: kept\r\n")
        stream.send("Authorization: Bearer secret-1\r\n\r\n")
        stream.expect("\r\n\r\nok$")
        stream.send("GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        assert b'{"version"' in stream.read_to_end()
    request = box.sh("cat request")
    assert request.startswith("GET /a?b=%20 HTTP/1.1") and "Cookie: kept" in request
    assert "secret" not in request

    for reply in (b"SSH-2.0\r\n", b"HTTP/1.1 101 x\r\n\r\n", OK[:17] + b"A: b\r\n" * 10_000):
        assert refusal(service.fetch(scripted(box, reply))) == (502, "bad_gateway")


def test_a_websocket_carries_bytes_both_ways(service, box):
    accept = "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
    upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\n"
    url = scripted(box, f"HTTP/1.1 101 Switching\r\n{upgrade}{accept}\r\n\r\nfirst".encode())
    with service.connect() as client:
        stream = Stream(client.fileno(), client.fileno())
        stream.send(f"GET {urlsplit(url).path} HTTP/1.1\r\nHost: x\r\n{upgrade}")
        stream.send("Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n")
        head = stream.expect("(?s)^HTTP/1.1 101 .*?\r\n\r\n")[0].decode()
        assert accept in head and "Upgrade: websocket" in head and "Connection: Upgrade" in head
        assert stream.read(5) == b"first"
        for size in (1, 100, 100_000):
            data = random.Random(size).randbytes(size)
            stream.send(data)
            assert stream.read(size) == data
        assert "Sec-WebSocket-Key" in box.sh("cat request; killall cat")
        assert stream.read_to_end() == b""
