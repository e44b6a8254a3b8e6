import subprocess
import sys

from bench.options import ROOT
from bench.results import Results


def test_instances_that_just_fit_are_all_placed_whole(tmp_path):
    saved = tmp_path / "results.json"
    sizes = ["--packed-instances=6", "--quiet=0.5"]
    command = [sys.executable, "-m", "bench", "topology", *sizes, f"--results={saved}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    [run] = Results.load(saved).runs["topology"]
    assert (run["group_whole"], run["groups_whole"]) == (6, 6)
    assert sum(run[f"affinity_{each}"] for each in ("whole", "stranded", "waiting")) == 6
    assert "| Instances stranded: plain pod affinity " in done.stdout
