import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import numpy as np
import polars as pl
import psutil
import pytest

N_ITEMS = 1000


class Shop:
    """Items 0 to 199 are the small sellers', and score lower."""

    items = pl.DataFrame({"item": range(N_ITEMS)}).with_columns(
        size=pl.when(pl.col("item") < 200).then(pl.lit("small")).otherwise(pl.lit("large")), seller=pl.col("item") // 2
    )
    weights = 1 / np.log2(2 + np.arange(10))

    def requests(self, n, seed=0, size=60):
        random = np.random.default_rng(seed)
        for _ in range(n):
            items = random.choice(N_ITEMS, size, replace=False)
            yield items.tolist(), (random.normal(size=size) - (items < 200)) * random.lognormal(0, 0.3)

    def bodies(self, n, seed=0):
        for user, (items, scores) in enumerate(self.requests(n, seed)):
            yield {
                "user": user,
                "candidates": [{"item": i, "score": s} for i, s in zip(items, scores.tolist(), strict=True)],
            }

    def share(self, lists, seen=10):
        return ((np.array(lists)[:, :seen] < 200) @ self.weights[:seen]).mean() / self.weights[:seen].sum()


@pytest.fixture(scope="session")
def shop():
    return Shop()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


@pytest.fixture(scope="session")
def soon():
    def wait(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError, ConnectionError):
                if condition():
                    return
            time.sleep(0.05)
        pytest.fail("It did not happen in time.")

    return wait


class Started:
    def __init__(self, command, port, folder):
        self.port, self.process = port, subprocess.Popen([str(part) for part in command], cwd=folder)
        # A new connection for each request, so that they spread over the workers.
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"Connection": "close"}, trust_env=False, timeout=30
        )

    def kill(self):
        if self.process.poll() is None:
            for process in [*psutil.Process(self.process.pid).children(recursive=True), self.process]:
                process.kill()
            self.process.wait()


@pytest.fixture
def start(tmp_path):
    started = []

    def run(command, port):
        started.append(Started(command, port, tmp_path))
        return started[-1]

    yield run
    for each in started:
        each.kill()


@pytest.fixture
def serve(start, shop, soon, tmp_path):
    """Starts `evenhand serve` with a floor of 15% for the small sellers."""
    shop.items.write_csv(tmp_path / "items.csv")

    def run(*options):
        port, floor = free_port(), ["--items", "items.csv", "--item-group", "size", "--floor", "small=15%"]
        server = start([sys.executable, "-m", "evenhand", "serve", *floor, "--port", port, *options], port)
        soon(lambda: server.process.poll() is not None or server.http.get("/health").status_code == 200)
        return server

    return run


@pytest.fixture
def redis_server(start, soon):
    path, port = shutil.which("redis-server") or shutil.which("valkey-server"), free_port()
    assert path, "These tests need redis-server or valkey-server on PATH."

    def run():
        server = start([path, "--port", port, "--bind", "127.0.0.1", "--save", "", "--loglevel", "warning"], port)
        soon(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
        return server

    return run
