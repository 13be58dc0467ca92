"""Installs the package as a user would, into clean environments outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

import microgrid as mg

ROOT = Path(__file__).parents[2]
OPTIONAL = ["matplotlib", "numba", "scipy"]
LIST_INSTALLED = f"""
from importlib.util import find_spec
print(*filter(find_spec, {OPTIONAL}))
"""


def run(*command, cwd, **variables):
    environment = {**os.environ, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", **variables}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(url, extras, folder):
    """Returns the Python of an environment that holds this install and nothing else.

    Installs with the same extras share an environment, so that dependencies byte-compile once.
    """
    environment = folder / ("all" if extras else "base")
    python = environment / "bin" / "python"
    if not python.exists():
        run(find_uv_bin(), "venv", "--python", sys.executable, environment, cwd=folder)
    options = ["--python", python, "--exact", "--reinstall-package", "microgrid"]
    run(find_uv_bin(), "pip", "install", *options, f"microgrid{extras} @ {url}", cwd=folder)
    return python


def readme_script():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    return "\n".join(blocks)


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    return tmp_path_factory.mktemp("environments")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new repository: edits count, and leftovers of old builds do not."""
    copy = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", *author, "commit", "--message=Copy", cwd=copy, GIT_CONFIG_GLOBAL=os.devnull)
    return copy


@pytest.fixture(scope="module")
def dist(repository):
    run(find_uv_bin(), "build", "--python", sys.executable, cwd=repository)
    return repository / "dist"


@pytest.fixture(scope="module")
def urls(repository, dist):
    return {
        "wheel": next(dist.glob("*.whl")).as_uri(),
        "sdist": next(dist.glob("*.tar.gz")).as_uri(),
        "git": f"git+{repository.as_uri()}",
    }


def test_the_wheel_holds_every_file_of_the_package_and_no_other(repository, dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == set(run("git", "ls-files", "microgrid", cwd=repository).split())
    assert {"microgrid/py.typed", "microgrid/show/page.html"} <= held


@pytest.mark.parametrize("extras", ["", "[all]"], ids=["base", "all"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_main_job_runs(source, extras, urls, environments, tmp_path):
    python = install(urls[source], extras, environments)
    assert run(python, "-c", LIST_INSTALLED, cwd=tmp_path).split() == (OPTIONAL if extras else [])

    shutil.copy(Path(__file__).with_name("job.py"), tmp_path)
    (tmp_path / "readme.py").write_text(readme_script(), encoding="utf-8")
    for script in ("readme.py", "job.py"):
        # With nothing else on the path, a Graphviz on this machine cannot stand in for pip's.
        run(python, script, cwd=tmp_path, PATH=str(python.parent))

    assert ("Fused" in (tmp_path / "compiled.txt").read_text(encoding="utf-8")) == bool(extras)
    assert b"<svg" in (tmp_path / "cost.svg").read_bytes()
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")
    page = (tmp_path / "cost.html").read_bytes()
    assert b"<svg" in page and b"<script" in page


def test_a_script_that_follows_the_readme_passes_mypy(urls, environments, tmp_path):
    python = install(urls["wheel"], "", environments)
    names = [*mg.__all__, "testing.assert_gradients", "testing.strategies.logistic_problems"]
    reveals = "".join(f"reveal_type(mg.{name})\n" for name in names)
    (tmp_path / "readme.py").write_text(readme_script() + reveals, encoding="utf-8")
    shutil.copy(Path(__file__).with_name("job.py"), tmp_path)

    options = ["--python-executable", python, "--check-untyped-defs", "--no-implicit-reexport"]
    output = run(sys.executable, "-m", "mypy", *options, "readme.py", "job.py", cwd=tmp_path)

    types = dict(zip(names, re.findall(r'Revealed type is "(.*)"', output), strict=True))
    assert not [name for name in names if types[name] in ("Any", "object", "builtins.object")]
