import subprocess
import sys

from bench.growth import WORK
from bench.options import ROOT
from bench.results import Results


def test_each_kind_of_work_is_timed_at_two_sizes(tmp_path):
    saved = tmp_path / "results.json"
    sizes = ["--growth-groups=20", "--quiet=0.2"]
    command = [sys.executable, "-m", "bench", "growth", *sizes, f"--results={saved}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    [run] = Results.load(saved).runs["growth"]
    assert [run[f"{work}_full_size"] for work in WORK] == [4, 10, 20, 20, 20]
    assert all(run[f"{work}_quarter_cpu"] > 0 for work in WORK)
    assert run["placement_full_writes"] >= 2 * 30
    assert "| `adopt --dry-run`: time, against 5 groups " in done.stdout
