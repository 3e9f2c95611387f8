"""Who gets in, and what the command says."""

import http.client
import socket
import zipfile
from pathlib import Path

import httpx
import pytest
from hatchling.builders.wheel import WheelBuilder
from starlette.requests import Request

from medkin.web.app import STATIC, make_app
from medkin.web.archive import LiveArchive
from medkin.web.guard import Guard
from medkin.web.server import Server
from medkin.web.uploads import MOST_BYTES


@pytest.fixture
def stranger():
    with httpx.Client(trust_env=False, verify=False) as client:
        yield client


def raw(site, method, path, headers=()):
    """The answer to headers alone, with the path just as it is written."""
    page = site.client.base_url
    connection = http.client.HTTPConnection(page.host, page.port, timeout=60)
    connection.request(
        method, page.path + path, headers={"Cookie": f"medkin={site.client.cookies['medkin']}", **dict(headers)}
    )
    answer = connection.getresponse()
    with answer:
        return answer.status, answer.read().decode()


def test_every_route_needs_the_link(site, pictures, stranger):
    routes = [
        (method, route.path) for route in make_app(LiveArchive(pictures / "index")).routes for method in route.methods
    ]
    assert len(routes) > 10
    for method, path in routes:
        for start in (site.origin, str(site.client.base_url).rstrip("/")):
            for headers in ({}, {"Cookie": "medkin=guess"}):
                url = start + path.replace("{name}", "main.js")
                assert stranger.request(method, url, headers=headers).status_code == 403
    for token in ("", "é", site.link[-31:]):
        assert stranger.get(site.origin, params={"token": token}).status_code == 403


def test_the_link_gives_a_cookie_that_no_script_or_other_local_server_sees(site, stranger):
    answer = stranger.get(site.link)
    assert "token" not in answer.headers["location"] and len(answer.headers["location"]) > 12
    assert f"HttpOnly; Path={answer.headers['location']}; SameSite=lax" in answer.headers["set-cookie"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "other.example@localhost"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_other_hosts_and_sites_are_refused_even_with_the_link(site, headers, status):
    assert raw(site, "GET", "api/about", headers)[0] == status


def test_another_site_may_link_to_the_page_but_not_frame_it(site):
    for place, status in (("document", 200), ("iframe", 403)):
        assert raw(site, "GET", "", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": place})[0] == status


def test_an_exposed_server_goes_by_addresses_and_its_own_name():
    guard = Guard(None, ["Scanner"], exposed=True)
    for host, status in (("192.0.2.1:1", 303), ("scanner:1", 303), ("other.example:1", 403)):
        scope = {"type": "http", "method": "GET", "path": "/", "query_string": f"token={guard.token}".encode()}
        assert guard.own_answer(Request(scope | {"headers": [(b"host", host.encode())]})).status_code == status


def test_every_answer_forbids_caching_framing_and_referrers(site, stranger):
    paths = ("", "main.js", "api/about", "api/thumbnail?id=down00.png", "api/item?id=none", "nowhere")
    for answer in (*map(site.client.get, paths), stranger.get(site.origin), stranger.get(site.link)):
        headers, policy = answer.headers, answer.headers["content-security-policy"]
        assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")
        assert (headers["x-frame-options"], headers["x-content-type-options"]) == ("DENY", "nosniff")
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert "access-control-allow-origin" not in headers


def test_no_file_is_served_by_its_path(site, pictures):
    for path in ("../app.py", "..%2Fapp.py", "%2e%2e/app.py", "app.py", "docs", "openapi.json"):
        assert raw(site, "GET", path)[0] == 404
    for id in (pictures / "scans/down00.png", pictures / "t.csv", "../scans/down00.png"):
        for route in ("thumbnail", "plane", "item"):
            assert site.client.get(f"api/{route}", params={"id": str(id)}).status_code == 404
        assert site.client.post("api/search", json={"id": str(id)}).status_code == 404
        assert site.client.post("api/region", json={"id": str(id), "box": [0, 0, 1, 1]}).status_code == 404


def test_a_long_request_is_refused_before_it_is_sent(site):
    status, text = raw(site, "POST", "api/upload/queries", {"Content-Length": MOST_BYTES + 1})
    assert status == 413 and "512 MB" in text
    assert raw(site, "POST", "api/search", {"Content-Length": 2**24})[0] == 413
    assert raw(site, "POST", "api/upload/queries", {"Transfer-Encoding": "chunked"})[0] == 411


def test_the_command_listens_on_the_loopback_and_prints_a_new_link_each_time(cli, pictures, monkeypatch):
    bound = []
    monkeypatch.setattr(Server, "run", lambda server: bound.append(server.listener.getsockname()))
    first, second = (cli("serve", "--index", pictures / "index", "--port", 0).out for _ in range(2))
    assert bound[0][0] == "127.0.0.1" and f"http://127.0.0.1:{bound[0][1]}/?token=" in first
    assert first.split("token=")[1] != second.split("token=")[1]
    assert "other machines" not in first


def test_another_host_comes_with_a_warning(cli, pictures, monkeypatch):
    class Everywhere(socket.socket):
        def getsockname(self):
            return "0.0.0.0", 8765

    monkeypatch.setattr("medkin.commands.serve.listen", lambda *_: Everywhere())
    monkeypatch.setattr(Server, "run", lambda _: None)
    out = cli("serve", "--index", pictures / "index", "--host", "0.0.0.0").out
    assert "other machines can connect, and nothing is encrypted" in out and f"//{socket.gethostname()}:8765/" in out


def test_a_port_in_use_or_a_missing_index_is_one_line(cli, site, pictures):
    port = site.client.base_url.port
    assert f"Port {port} is in use" in cli("serve", "--index", pictures / "index", "--port", port).refusal()
    assert "--port cannot be 70000" in cli("serve", "--index", pictures / "index", "--port", 70000).refusal()
    assert "nowhere" in cli("serve", "--index", "nowhere", "--port", 0).refusal()


def test_the_wheel_holds_the_page(tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[2])).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as built:
        assert {f"medkin/web/static/{path.name}" for path in STATIC.iterdir()} <= set(built.namelist())
