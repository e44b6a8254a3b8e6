from tests.support.benchmarks import run_scenario


def test_a_tiny_fleet_is_measured_and_reported(tmp_path):
    run, report = run_scenario("fleet", tmp_path, "--groups=2", "--nodes=2", "--failures=1", "--quiet=0.5")
    assert run["pods"] == 18
    assert run["create_writes"] >= 18 and run["rollout_writes"] >= 2 * 18 and run["rebuild_writes"] >= 4
    assert run["restart_reads"] > 0 and run["restart_pod_changes"] == 0
    assert run["create_cpu"] > 0 and run["memory_mib"] > 0 and run["lease_gap_seconds"] > 0
    assert "| Delete all: time " in report
