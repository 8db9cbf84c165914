"""The package as a user gets it: installed outside the checkout, with no extras."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.system

CHECKOUT = Path(__file__).resolve().parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}


def run(*command, cwd=None, status=0):
    done = subprocess.run([str(part) for part in command], cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def find_python(version):
    """By the setting EVENHAND_PYTHON_3_15 or the like, on PATH, or through pyenv."""
    setting = f"EVENHAND_PYTHON_{version.replace('.', '_')}"
    options = [os.environ.get(setting), sys.executable, shutil.which(f"python{version}")]
    if shutil.which("pyenv"):
        options += sorted(Path(run("pyenv", "root").strip()).glob(f"versions/{version}.*/bin/python"))
    for python in filter(None, options):
        # A pyenv shim is on PATH even where it does not run.
        if subprocess.run([python, "--version"], capture_output=True, text=True).stdout.startswith(
            f"Python {version}."
        ):
            return python
    return pytest.fail(f"There is no Python {version} on PATH or in pyenv. Set {setting} to one.")


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """What to hand the installer: a wheel, and the URL of a git repository, both of the working tree."""
    source, wheels = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("wheels")
    shutil.copytree(CHECKOUT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for file in CHECKOUT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=0"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "The working tree"]):
        run(*git, *arguments)
    run(*UV, "build", "--wheel", "--out-dir", wheels, source)
    return {"wheel": next(wheels.glob("*.whl")), "git": f"evenhand @ git+{source.as_uri()}"}


@pytest.mark.parametrize(("version", "order"), [("3.14", ("git", "wheel")), ("3.15", ("wheel", "git"))])
def test_the_main_job_runs_from_a_plain_install(version, order, routes, market, tmp_path):
    """Both routes must install the same files, so each Python runs the job, and compiles the kernels, only once."""
    environment = tmp_path / "environment"
    python, evenhand = environment / "bin" / "python", environment / "bin" / "evenhand"
    package = environment / "lib" / f"python{version}" / "site-packages" / "evenhand"
    run(*UV, "venv", "--python", find_python(version), environment, cwd=tmp_path)
    installed = []
    for route in order:
        run(*UV, "pip", "install", "--python", python, "--reinstall-package", "evenhand", routes[route], cwd=tmp_path)
        installed.append({file: file.read_bytes() for file in package.rglob("*") if file.is_file()})
    assert installed[0] == installed[1]

    market.interactions.write_csv(tmp_path / "log.csv")
    run(
        evenhand,
        "run",
        "log.csv",
        "--max-loss",
        "0.2",
        "--model",
        "als" if order[0] == "git" else "blend",
        "--out",
        "job",
        cwd=tmp_path,
    )
    audits = json.loads((tmp_path / "job" / "audit.json").read_text())
    assert audits["repaired"]["metrics"]["gini"]["value"] < audits["base"]["metrics"]["gini"]["value"]
    assert "<svg" in (tmp_path / "job" / "report.html").read_text()
    assert "rank" in run(evenhand, "recommend", "job/model", "--user", "7", cwd=tmp_path)
    assert "extra `serve`: pip install 'evenhand[serve]'" in run(evenhand, "serve", cwd=tmp_path, status=2)

    absent = "from importlib.util import find_spec; print(find_spec('torch'), find_spec('pyspark'))"
    assert run(python, "-c", absent, cwd=tmp_path).split() == ["None", "None"]
    assert "extra `neural`" in run(evenhand, "train", "ncf", "--train", "log.csv", "--out", "m", cwd=tmp_path, status=2)
    assert "extra `spark`" in run(python, "-c", "import evenhand.spark", cwd=tmp_path, status=1)
