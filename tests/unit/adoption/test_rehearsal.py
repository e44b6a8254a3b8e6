"""Which pods get a dry run before a takeover."""

import pytest

from tests.support.groups import pod_template, role
from tests.support.specs import manifest

NAMES = ("a", "b", "c")
POD_UPDATES = {"operations": ["CREATE", "UPDATE"], "resources": ["pods"]}


def configure(fake, kind, rule):
    webhooks = {"webhooks": [{"name": "guard.example.com", "rules": [rule]}]}
    body = webhooks if "Webhook" in kind else {"spec": {"matchConstraints": {"resourceRules": [rule]}}}
    fake.create(
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"}} | body
    )


async def add_groups(site):
    for name in NAMES:
        await site.theirs.add(manifest(role("web"), name=name))


async def rehearsed(site):
    await site.adopt(dry_run=True)
    return {call.name for call in site.fake.writes("pods") if "dryRun" in call.request.params}


@pytest.mark.parametrize(
    "rule",
    [
        {"operations": ["CREATE"], "resources": ["pods", "pods/eviction"]},
        {"operations": ["*"], "resources": ["services"]},
    ],
)
async def test_groups_that_nothing_tells_apart_share_a_dry_run(site, fake, rule):
    await add_groups(site)
    configure(fake, "ValidatingWebhookConfiguration", rule)
    assert len(await rehearsed(site)) == 1


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("ValidatingWebhookConfiguration", POD_UPDATES),
        ("MutatingWebhookConfiguration", {"operations": ["*"], "resources": ["*/*"]}),
        ("ValidatingAdmissionPolicy", {"operations": ["UPDATE"], "resources": ["*"]}),
        ("MutatingAdmissionPolicy", POD_UPDATES),
    ],
)
async def test_under_a_policy_for_pod_updates_each_group_gets_its_own(site, fake, kind, rule):
    await add_groups(site)
    configure(fake, kind, rule)
    assert await rehearsed(site) == {f"{name}-web-0" for name in NAMES}


async def test_policies_that_may_not_be_read_are_taken_to_exist(site, fake):
    await add_groups(site)
    configure(fake, "ValidatingAdmissionPolicy", {})
    with fake.faults.refuse(403, "forbidden", times=None, verb="list", kind="validatingadmissionpolicies"):
        assert len(await rehearsed(site)) == len(NAMES)


@pytest.mark.parametrize(
    "difference",
    [
        {"containers": [{"name": "main", "image": "other:2"}]},
        {"tolerations": [{"operator": "Exists"}]},
        {"serviceAccountName": "other"},
        {"securityContext": {"runAsUser": 0}},
    ],
)
async def test_a_pod_that_the_server_itself_may_judge_differently_gets_its_own(site, difference):
    await add_groups(site)
    template = pod_template()
    template["spec"] |= difference
    await site.theirs.add(manifest(role("web", pod=template), name="aa"))
    found = await rehearsed(site)
    assert "aa-web-0" in found and len(found) == 2
