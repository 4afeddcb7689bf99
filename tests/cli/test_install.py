"""`make install`, with scripts that stand in for Python and pip."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PYTHON = """#!/bin/sh
case "$*" in
  *version_info*) echo {version};;
  *platform*) echo "$PLATFORM";;
  "-m venv --clear .venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python
    printf '#!/bin/sh\\necho "$*" >>pip.log\\n' >.venv/bin/pip; chmod +x .venv/bin/pip;;
esac
"""


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for name, version in (("python3", "3.14"), ("python3.11", "3.11"), ("python3.12", "3.12")):
        (tmp_path / name).write_text(PYTHON.format(version=version))
        (tmp_path / name).chmod(0o755)

    def make(*arguments, platform="Linux x86_64", code=0):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PLATFORM": platform}
        done = subprocess.run(["make", "install", *arguments], cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == code, done
        return (done.stdout + done.stderr).decode()

    return make


def test_a_venv_is_kept_only_with_the_right_python(make, tmp_path):
    python = tmp_path / ".venv" / "bin" / "python"
    assert "python3 is 3.14" in make(code=2)
    assert not python.exists()
    for version in ("3.11", "3.12"):
        assert "several GB" in make(f"PYTHON=python{version}")
        assert version in python.read_text()
    assert "pip" not in make() + make("PYTHON=python3.12")
    assert "is missing" in make("PYTHON=absent", code=2)
    assert "3.12" in python.read_text()
    shutil.copy(tmp_path / "python3.11", tmp_path / "python3")
    python.write_text(PYTHON.format(version="3.10"))
    make()
    assert "3.11" in python.read_text()


def test_torch_suits_the_machine(make, tmp_path):
    assert "Intel Mac" in make("PYTHON=python3.11", platform="Darwin x86_64", code=2)
    assert "several GB" not in make("TORCH_INDEX=file:///wheels")
    assert "--index-url file:///wheels torch" in (tmp_path / "pip.log").read_text()
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line.partition(" #")[0]) for line in lines if line.startswith("torch")]
    linux, mac = (
        next(pin.specifier for pin in pins if pin.marker.evaluate({"sys_platform": name}))
        for name in ("linux", "darwin")
    )
    assert str(linux).startswith("==")
    assert "2.11.0" in mac  # the last with a wheel for macOS 13
