"""A built wheel and a git URL each install outside the checkout and work there.

The new environments borrow this one's dependencies, so nothing is downloaded.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository that holds the working tree's files, without those that git ignores."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "ssdmm", folder / "ssdmm", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run("git", *author, "-c", "commit.gpgsign=false", "commit", "-m", "Source", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=source)
    return next(folder.glob("*.whl"))


def install(requirement, folder):
    """Install into a new environment, and return the folder of its package and of its commands."""
    venv.create(folder / "env", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": folder / "env", "platbase": folder / "env"})
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = Path(paths["scripts"], "python")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, requirement, cwd=folder)
    found = run(python, "-c", "import ssdmm; print(ssdmm.__path__[0])", cwd=folder).strip()
    assert Path(found) == Path(paths["purelib"], "ssdmm")
    return Path(found), Path(paths["scripts"])


def files(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package): path.read_bytes() for path in paths if path.is_file()}


def test_the_wheel_has_its_licence_and_types_and_runs_the_demo(wheel, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert "ssdmm/py.typed" in names
    assert any(name.endswith("licenses/LICENSE") for name in names)
    _, scripts = install(wheel, tmp_path)
    printed = run(scripts / "ssdmm", "demo", cwd=tmp_path)
    accuracy, agreement = map(float, re.findall(r"(?:Accuracy|Agreement)\D*([\d.]+)%", printed))
    assert accuracy > 85
    assert agreement > 90
    plots = re.findall(r"ssdmm-demo.\S+\.png", printed)
    assert plots
    assert all((tmp_path / plot).stat().st_size > 5000 for plot in plots)


def test_a_git_url_installs_every_file(source, tmp_path):
    package, scripts = install(f"git+{source.as_uri()}", tmp_path)
    assert files(package) == files(source / "ssdmm")
    assert run(scripts / "ssdmm", "--version", cwd=tmp_path).startswith("ssdmm ")
