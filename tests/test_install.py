import subprocess
import sys

import pytest

from tests.support.commands import ROOT


@pytest.mark.install
@pytest.mark.gate(origin="wheel")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(origin, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        (package,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/python", "-m", "pip", "install", "--quiet", package)
    assert "ALERT" in run("venv/bin/streamnb", "demo")
    run(
        "venv/bin/streamnb",
        "evaluate",
        ROOT / "examples/line.toml",
        ROOT / "examples/parts.csv",
        "--report",
        "report.html",
    )
    assert "<svg" in (tmp_path / "report.html").read_text()
