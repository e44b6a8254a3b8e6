from bench import chaos


async def test_a_short_chaos_run_ends_converged_with_no_needless_pod():
    assert await chaos.run(groups=12, seconds=10, seed=1, fault_every=1) == []
