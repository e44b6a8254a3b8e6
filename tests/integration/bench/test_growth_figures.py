from bench.growth import WORK
from tests.support.benchmarks import run_scenario


def test_each_kind_of_work_is_timed_at_two_sizes(tmp_path):
    run, report = run_scenario("growth", tmp_path, "--growth-groups=20", "--quiet=0.2")
    assert [run[f"{work}_full_size"] for work in WORK] == [4, 10, 20, 20, 20]
    assert all(run[f"{work}_quarter_cpu"] > 0 for work in WORK)
    assert run["placement_full_writes"] >= 2 * 30
    assert "| `adopt --dry-run`: time, against 5 groups " in report
