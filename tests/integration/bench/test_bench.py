import subprocess
import sys

from bench.options import ROOT
from bench.results import Results


def test_a_tiny_fleet_is_measured_and_reported(tmp_path):
    saved = tmp_path / "results.json"
    sizes = ["--groups=2", "--nodes=2", "--failures=1", "--quiet=0.5"]
    command = [sys.executable, "-m", "bench", "fleet", *sizes, f"--results={saved}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    [run] = Results.load(saved).runs["fleet"]
    assert run["pods"] == 18
    assert run["create_writes"] >= 18 and run["rollout_writes"] >= 2 * 18 and run["rebuild_writes"] >= 4
    assert run["restart_reads"] > 0 and run["restart_pod_changes"] == 0
    assert run["create_cpu"] > 0 and run["memory_mib"] > 0 and run["lease_gap_seconds"] > 0
    assert "| Delete all: time " in done.stdout
