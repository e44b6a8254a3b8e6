from tests.support.benchmarks import run_scenario


def test_instances_that_just_fit_are_all_placed_whole(tmp_path):
    run, report = run_scenario("topology", tmp_path, "--packed-instances=6", "--quiet=0.5")
    assert (run["group_whole"], run["groups_whole"]) == (6, 6)
    assert sum(run[f"affinity_{each}"] for each in ("whole", "stranded", "waiting")) == 6
    assert "| Instances stranded: plain pod affinity " in report
