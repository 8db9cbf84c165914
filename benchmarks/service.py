"""`serve` under load, and `exposure` on a long log: python -m benchmarks.service [load | exposure [ROWS]]

`load` needs wrk. The bare server has the same framework, guards and parsing, and answers with ten candidates.
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import polars as pl

import evenhand as eh
from benchmarks.harness import in_new_process, print_table

_BARE = """
import sys, uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import TypeAdapter
from pydantic_core import to_json
from evenhand.traffic.http.guards import GuardedProtocol, body_of
from evenhand.traffic.http.messages import Rerank
app, parser = FastAPI(), TypeAdapter(Rerank)
app.get("/health")(lambda: {})
@app.post("/rerank")
async def rerank(request: Request):
    given = parser.validate_json(await body_of(request))
    return Response(to_json({"items": given["candidates"][:10]}), media_type="application/json")
uvicorn.run(app, port=int(sys.argv[-1]), http=GuardedProtocol, access_log=False)
"""
_SCRIPT = """
local bodies, n = {}, 0
for line in io.lines("bodies") do table.insert(bodies, line) end
request = function() n = n % #bodies + 1; return wrk.format("POST", nil, nil, bodies[n]) end
"""


@contextmanager
def running(arguments, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, *arguments, "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def under_load(url, bodies, folder, connections):
    Path(folder, "bodies").write_text("\n".join(map(json.dumps, bodies)))
    Path(folder, "script.lua").write_text(_SCRIPT)
    command = ["wrk", "-t1", f"-c{connections}", "-d6s", "--latency", "-s", "script.lua", url]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in printed, printed
    rate, *latencies = (re.search(rf"{label}\s+(\S+)", printed)[1] for label in ("Requests/sec:", " 50%", " 99%"))
    return float(rate), " / ".join(latencies)


def load():
    market, rows = eh.marketplace(5_000, 20_000, 150_000), []
    model = eh.Balance(strength=0.3).fit(eh.ALS().fit(market.interactions))
    lists = model.unrepaired.recommend(model.data.users.labels[:300], 200).partition_by("user")
    reranks = [{"user": one["user"][0], "candidates": one.select("item", "score").to_dicts()} for one in lists]
    items = market.items.select("item", seller=pl.col("item") % 5_000, size=pl.col("item") % 10 == 0)
    serve = ["-m", "evenhand", "serve", "--items", "items.parquet", "--item-group"]
    one_floor = [*serve, "size", "--floor", "true=20%"]
    jobs = {
        "Bare: parse and answer": (["-c", _BARE], "rerank", reranks),
        "`/rerank`, one floor": (one_floor, "rerank", reranks),
        "With the impression log": ([*one_floor, "--impressions", "shown.jsonl"], "rerank", reranks),
        "A floor for each of 5,000 sellers": ([*serve, "seller", "--floor", "*=0.005%"], "rerank", reranks),
        "`/recommend`, repaired ALS, one floor": (
            [*one_floor, "model"],
            "recommend",
            [{"user": one["user"]} for one in reranks],
        ),
    }
    for name, (arguments, route, bodies) in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            items.write_parquet(Path(folder, "items.parquet"))
            model.save(Path(folder, "model"))
            with running(arguments, folder) as address:
                (_, alone), (rate, busy) = (under_load(f"{address}/{route}", bodies, folder, n) for n in (1, 16))
        rows.append([name, rate, alone, busy])
    rows = [[name, f"{rate:,.0f} ({rate / rows[0][1]:.2f})", *rest] for name, rate, *rest in rows]
    print_table(["One worker", "Requests a second", "p50 / p99, one client", "p50 / p99, 16 clients"], rows)


def exposure(rows="100000000"):
    random, shares = np.random.default_rng(0), "(1 / (1 + pl.col('position')).log(2)).sum()"
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log")).mkdir()
        for n, size in enumerate(np.diff(np.linspace(0, int(rows), 21).astype(int))):
            columns = {
                "user": random.integers(2_000_000, size=size).cumsum() // 10**7 * 7919 % 2_000_000,
                "item": (random.random(size) ** 3 * 100_000).astype(int),
            }
            columns |= {"position": np.arange(size) % 10 + 1, "click": random.random(size) < 0.02}
            pl.DataFrame(columns).write_parquet(log / f"part-{n}.parquet")
        pl.select(item=pl.int_range(100_000)).with_columns(seller=pl.col("item") % 1_000).write_parquet(
            items := Path(folder, "items")
        )
        plain = f"import polars as pl; pl.scan_parquet('{log}').group_by('item').agg({shares})"
        plain += f".join(pl.scan_parquet('{items}'), on='item').group_by('seller').sum().collect()"
        ours = ["-m", "evenhand", "exposure", log, "--items", items, "--item-group", "seller"]
        jobs = {"Polars, the shares alone": ["-c", plain], "`evenhand exposure`": ours}
        taken = [{name: in_new_process(*job) for name, job in jobs.items()} for _ in range(2)]
    best = {name: min(each[name] for each in taken) for name in jobs}
    print_table(
        [f"{int(rows):,} rows", "Seconds", "Peak GB"],
        [[name, f"{one.seconds:.1f}", f"{one.peak_gb:.2f}"] for name, one in best.items()],
    )


if __name__ == "__main__":
    {"load": load, "exposure": exposure}[(sys.argv[1:] or ["load"])[0]](*sys.argv[2:])
