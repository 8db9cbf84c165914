import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import evenhand as eh
from evenhand.cli import main
from evenhand.kernels import compiler

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
compiler.first_compile.said = True  # So that tests see the same notes whether or not the kernels are on disk.


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("The real data sets are not beside the checkout, in ../shared/data.")
    return folder


@pytest.fixture(scope="session")
def market():
    return eh.marketplace(400, 300, 12_000, seed=1)


@pytest.fixture(scope="session")
def parts(market):
    return eh.split(market.interactions, "random")


@pytest.fixture(scope="session")
def base(market, parts):
    """ALS on the small marketplace."""
    return eh.ALS(factors=16, regularization=10, alpha=5).fit(parts.train, users=market.users, items=market.items)


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process: cli("audit", path, "--k", 5)."""

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Finished(ended.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def python():
    """Runs code in a new process and gives what it printed."""

    def call(code, *arguments):
        done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call
