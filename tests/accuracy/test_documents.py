"""The examples and the tutorials' commands, run as written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def shell(script, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "MPLBACKEND": "agg"}
    done = subprocess.run(["bash", "-e"], input=script, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning" not in done.stderr, done.stderr
    return done.stdout


def number(output, label):
    return float(re.search(rf"^{re.escape(label)}\s+(-?[\d.]+)", output, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("minimal", "u(0, x0) =", 9.55),
        ("asian", "price =", 5.763),
        ("dense_control", "cost =", None),
        *((name, "u(0, x0) =", None) for name in ("own_network", "own_method", "certify")),
        ("initial_value", "u(0.3, 0) =", None),
    ],
)
def test_examples(tmp_path, name, label, expected):
    output = shell(f"python examples/{name}.py", tmp_path)
    assert "(ok)" in output
    assert number(output, label) == pytest.approx(expected or float(output.split()[-1]), rel=1.5e-3)


@pytest.mark.parametrize(
    ("page", "label", "expected", "picture"),
    [
        ("regions", "price at spot 110 =", 17.66295, "outputs/calls/surface.png"),
        ("basket", "value", None, "outputs/basket/hedge.png"),
        ("contracts", "put =", 4.486674, "outputs/boundary.png"),
        ("domain", "u(x0) =", None, "outputs/domain.png"),
        ("control", "policy", 8.465736, "outputs/closed_loop.png"),
    ],
)
def test_tutorials(tmp_path, page, label, expected, picture):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    output = shell("".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)), tmp_path)
    assert number(output, label) == pytest.approx(expected or number(text, label), rel=5e-3)
    assert (tmp_path / picture).stat().st_size > 10_000


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
