"""`evenhand serve`, as real processes on loopback."""

import os
import socket
import time

import polars as pl
import pytest

import evenhand as eh

TOKEN = "a-token-for-this-test"


def reranked(servers, bodies):
    answers = [servers[n % len(servers)].http.post("/rerank", json=body) for n, body in enumerate(bodies)]
    assert {answer.status_code for answer in answers} == {200}
    return [[one["item"] for one in answer.json()["items"]] for answer in answers]


def lists_counted(server, shop):
    return round(server.http.get("/shares").json()["exposure"] / shop.weights.sum(), 6)


def health(server):
    return server.http.get("/health").json()


def test_two_workers_hold_the_floor_and_a_kill_loses_under_a_second(serve, shop, tmp_path):
    server = serve("--workers", 2, "--impressions", "shown.jsonl")
    lists = reranked([server], shop.bodies(1500))
    assert shop.share(lists) > 0.99 * 0.15
    page = server.http.get("/metrics").text
    assert 'evenhand_request_seconds_count{route="rerank"} 1500' in page
    assert 'evenhand_group_floor{group="small"} 0.15' in page
    assert (
        server.http.post("/feedback", json={"user": 0, "items": lists[0], "clicked": lists[0][1:2]}).status_code == 204
    )
    time.sleep(1)
    server.kill()
    assert lists_counted(serve(), shop) == 1500
    audit = eh.exposure(tmp_path / "shown.jsonl", items=shop.items, item_group="size", per="day")
    assert audit.item_groups[1].metrics["exposure_share"].value == pytest.approx(shop.share(lists))
    assert audit["ctr"] == 1 / 15_000


def test_bad_requests_get_a_4xx_and_harm_no_other(serve, shop):
    server, one = serve(), {"item": 1, "score": 1}
    bad = [
        *(b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"candidates": [{"item": 1, "score": NaN}]}'),
        *({"candidates": [one, one]}, {"candidates": [one], "k": 0}, {"candidates": [one], "K": 3}),
        *({"candidates": [{"item": item, "score": 1}]} for item in (True, 1.5, "", None, 2**70)),
        {"candidates": [{"item": n, "score": 1} for n in range(10_001)]},
    ]
    for body in bad:
        assert server.http.post("/rerank", **{"content" if type(body) is bytes else "json": body}).status_code == 422
    assert "no model" in server.http.post("/recommend", json={"user": 1}).json()["detail"]
    assert server.http.post("/feedback", json={"items": [1], "clicked": [2]}).status_code == 422
    for headers in ({"Host": "shop.example"}, {"Origin": "https://shop.example"}):
        assert server.http.post("/rerank", json={"candidates": []}, headers=headers).status_code == 403

    head = b"POST /rerank HTTP/1.1\r\nHost: localhost\r\n"
    unfinished = [
        (head, 408),
        (head + b"Content-Length: 90\r\n\r\n{", 408),
        (head + b"Content-Length: 9000000\r\n\r\n", 413),
        (head + b"Transfer-Encoding: chunked\r\n\r\n200001\r\n" + b" " * 0x200001, 413),
        (head + b"X: " + b"x" * 70_000, 431),
    ]
    connections = [socket.create_connection(("127.0.0.1", server.port), 20) for _ in unfinished]
    for connection, (sent, _) in zip(connections, unfinished, strict=True):
        connection.sendall(sent)
    assert len(reranked([server], shop.bodies(3))) == lists_counted(server, shop) == 3
    for connection, (_, status) in zip(connections, unfinished, strict=True):
        with connection:
            assert int(connection.recv(100).split()[1]) == status
    assert 'evenhand_refused_total{status="413"} 2' in server.http.get("/metrics").text


def test_with_a_token_a_new_model_is_taken_and_a_broken_one_is_not(serve, soon, base, parts, tmp_path):
    base.save(path := tmp_path / "model")
    server, user, popular = serve("model", "--token", TOKEN), parts.train["user"][0], eh.Popular().fit(parts.train)
    for route in ("rerank", "recommend", "feedback", "shares", "metrics"):
        method = "GET" if route.endswith("s") else "POST"
        assert server.http.request(method, f"/{route}", headers={"Authorization": "Bearer wrong"}).status_code == 401
    server.http.headers["Authorization"] = f"Bearer {TOKEN}"
    described = server.http.get("/openapi.json").json()
    assert "ScoredItem" in described["components"]["schemas"]
    assert described["security"]

    def first(**request):
        return (
            server.http.post("/recommend", json={"user": user, "k": 1} | request).raise_for_status().json()["items"][0]
        )

    assert first()["item"] == base.recommend(user)["item"][0] != first(exclude=[first()["item"]])["item"]
    assert first(user="visitor", history=[3, 4])["item"] == base.recommend("visitor", history=[3, 4])["item"][0]
    popular.save(path)
    soon(lambda: first()["score"] == pytest.approx(popular.recommend(user)["score"][0]))
    (tmp_path / "broken").write_bytes(path.read_bytes()[:-9])
    os.replace(tmp_path / "broken", path)
    soon(lambda: health(server)["model"] == "stale")
    assert first(user=None)["item"] == popular.recommend("nobody")["item"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--host 192.0.2.1", "needs a --token"),
        ("--token short", "at least 16"),
        ("--floor small", "GROUP=8%"),
        ("--floor small=8%", "give --items and --item-group"),
        ("--impressions shown.csv", ".jsonl"),
        ("--impressions orders.jsonl", "holds something else"),
        ("missing", "missing"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(cli, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uvicorn.run", None)
    monkeypatch.setattr("socket.create_server", None)
    pl.DataFrame({"item": [1]}).write_ndjson("orders.jsonl")
    done = cli("serve", *options.split())
    assert (done.status, os.listdir()) == (2, ["orders.jsonl"])
    assert message in done.err


@pytest.mark.system
def test_two_servers_on_one_redis_hold_the_floor_and_outlast_it(serve, redis_server, shop, soon):
    redis = redis_server()
    servers = [serve("--state", f"redis://127.0.0.1:{redis.port}") for _ in range(2)]
    bodies = list(shop.bodies(2400))
    for body in bodies[::2]:  # The first server never has a small seller's item, so the second must make up for it.
        body["candidates"] = [one for one in body["candidates"] if one["item"] >= 200]
    assert shop.share(reranked(servers, bodies[:2000])) > 0.99 * 0.15
    soon(lambda: [lists_counted(server, shop) for server in servers] == [2000, 2000])

    redis.kill()
    soon(lambda: [health(server)["store"] for server in servers] == ["down", "down"])
    assert health(servers[0])["status"] == "degraded"
    assert shop.share(reranked(servers, bodies[2000:])) > 0.7 * 0.15
    redis_server()
    soon(lambda: [health(server)["status"] for server in servers] == ["ok", "ok"])
    soon(lambda: lists_counted(servers[0], shop) == 2400)
