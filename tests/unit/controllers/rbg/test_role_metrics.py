"""The series that name a group."""

from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from tests.support.groups import GROUPS, role
from understudy.controllers.api import controls
from understudy.controllers.rbg.controller import controllers
from understudy.metrics.exposition import exposition


def scrape(harness):
    """By name and then the values of the labels."""
    families = text_string_to_metric_families(exposition(harness.operator.manager.registry).decode())
    samples = (sample for family in families for sample in family.samples if "group" in sample.labels)
    return {(each.name.removeprefix("understudy_"), *each.labels.values()): each.value for each in samples}


async def test_each_role_has_its_counts_and_a_scrape_costs_no_request(harness, fake):
    await harness.apply(role(replicas=3, size=2))
    fake.crash("demo-engine-0-1")
    harness.behave("demo-engine-1-0", "never-ready")
    await fake.advance(30)
    fake.forget_requests()
    engine = "default", "demo", "engine"
    assert scrape(harness) == {
        ("group_state", "default", "demo", "Degraded"): 1,
        ("role_desired_instances", *engine): 3,
        ("role_ready_instances", *engine): 2,
        ("role_updated_instances", *engine): 3,
        ("role_down", *engine): 0,
        ("role_rebuilds_total", *engine, "failure"): 1,
        ("role_rebuilds_total", *engine, "eviction"): 0,
        ("role_rebuilds_total", *engine, "unready"): 0,
    }
    await fake.settle()
    assert not fake.requests()


async def test_the_series_go_with_their_role_and_their_group(harness, fake):
    await harness.apply(role(size=2), role("other"))
    fake.crash("demo-engine-0-1")
    await harness.apply(role(size=2))
    assert not any("other" in key for key in scrape(harness))
    fake.delete(GROUPS, "demo")
    await fake.advance(60)
    assert scrape(harness) == {}
    await harness.apply(role(size=2))
    assert scrape(harness)["role_rebuilds_total", "default", "demo", "engine", "failure"] == 0


async def test_a_role_is_not_down_while_it_starts_or_is_suspended(harness, fake):
    def is_down():
        return scrape(harness)["role_down", "default", "demo", "engine"]

    await harness.apply(role(), wait=1)
    assert not is_down()
    await fake.advance(10)
    harness.behave("demo-engine-0", "never-ready")
    await fake.advance(1)
    assert is_down()
    await harness.apply(role(), annotations={controls.SUSPENDED: "true"}, wait=1)
    assert not is_down() and harness.condition("Available").reason == "Suspended"
    await fake.advance(60)
    await harness.apply(role(), annotations={controls.SUSPENDED: None}, wait=1)
    assert not is_down() and harness.group.status.state == "Starting"


async def test_text_that_someone_put_in_the_status_stays_text(harness, fake):
    await harness.apply(role())
    odd = 'a"} 1\n\\'
    fake.patch(GROUPS, "demo", {"status": {"state": odd}}, subresource="status")
    await fake.settle(allow_lost_wakeups=True)
    assert scrape(harness)["group_state", "default", "demo", odd] == 1


def test_they_can_be_turned_off():
    def families(**options):
        registry = CollectorRegistry()
        controllers(registry, **options)
        return {each.name for each in registry.collect()}

    left_out = families() - families(role_metrics=False)
    assert {"understudy_role_down", "understudy_group_state"} < left_out
    assert not any("role" in name for name in families(role_metrics=False))
