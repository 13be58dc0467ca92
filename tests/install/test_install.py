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
OPTIONAL = ["llvmlite", "matplotlib", "scipy"]
LIST_INSTALLED = f"""
from importlib.util import find_spec
print(*filter(find_spec, {OPTIONAL}))
"""
DRAW_IN_VAIN = """
import microgrid as mg
y = mg.variable(3.0) ** 2
y.backward()
assert mg.grad(lambda x: x * x)(3.0) == 6 and str(mg.explain(y))
try:
    mg.draw(y, "y.svg")
except (ImportError, mg.MicrogridError) as error:
    print(error)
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


def run_the_main_job(python, folder):
    """Runs the README and job.py, and returns the source of what the job compiled."""
    shutil.copy(Path(__file__).with_name("job.py"), folder)
    (folder / "readme.py").write_text(readme_script(), encoding="utf-8")
    for script in ("readme.py", "job.py"):
        # With nothing else on the path, a Graphviz on this machine cannot stand in for pip's.
        run(python, script, cwd=folder, PATH=str(python.parent))
    return (folder / "compiled.txt").read_text(encoding="utf-8")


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

    assert ("Fused" in run_the_main_job(python, tmp_path)) == bool(extras)
    assert b"<svg" in (tmp_path / "cost.svg").read_bytes()
    assert (tmp_path / "cost.png").read_bytes().startswith(b"\x89PNG")
    page = (tmp_path / "cost.html").read_bytes()
    assert b"<svg" in page and b"<script" in page


@pytest.mark.parametrize("broken", [False, True], ids=["without platformdirs", "that cannot load"])
def test_a_base_install_runs_beside_an_llvmlite(broken, urls, tmp_path):
    python = install(urls["wheel"], "", tmp_path)
    run(find_uv_bin(), "pip", "install", "--python", python, "llvmlite", cwd=tmp_path)
    assert subprocess.run([python, "-c", "import platformdirs"], capture_output=True).returncode
    if broken:  # as it is where its library does not fit the system
        (start,) = tmp_path.glob("base/lib/*/site-packages/llvmlite/__init__.py")
        start.unlink()  # it may be a link into uv's cache
        start.write_text('raise ImportError("its library does not load")', encoding="utf-8")

    source = run_the_main_job(python, tmp_path)
    if broken:
        assert "Fused" not in source and "its library does not load" in source
    else:
        assert "Fused" in source or "platformdirs" in source


def test_without_pygraphviz_only_drawing_is_lost(urls, tmp_path):
    python = install(urls["wheel"], "", tmp_path)
    run(find_uv_bin(), "pip", "uninstall", "--python", python, "pygraphviz", cwd=tmp_path)
    assert "pygraphviz" in run(python, "-c", DRAW_IN_VAIN, cwd=tmp_path)


@pytest.mark.parametrize(
    ("platform", "draws"),
    [
        ("x86_64-manylinux_2_28", True),
        ("aarch64-apple-darwin", True),
        ("x86_64-pc-windows-msvc", True),
        ("aarch64-pc-windows-msvc", False),
        ("wasm32-pyodide2024", False),
    ],
)
def test_the_wheel_asks_for_pygraphviz_where_that_has_a_wheel(platform, draws, urls, tmp_path):
    (tmp_path / "wanted.in").write_text(f"microgrid @ {urls['wheel']}", encoding="utf-8")
    options = ["--python-platform", platform, "--python-version", "3.13"]
    found = run(find_uv_bin(), "pip", "compile", *options, "wanted.in", cwd=tmp_path)
    assert "numpy==" in found and ("pygraphviz==" in found) == draws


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
