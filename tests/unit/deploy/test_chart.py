"""What the chart renders, with no cluster."""

import argparse
import shutil
import tomllib

import pytest
import yaml

from deploy import render as generated
from deploy.generators import guard
from tests.support.chart import EVERY_OPTION, HelmFailed, container, helm, of_kind, only, render
from understudy.commands import release, run
from understudy.controllers.api.crds import definitions

ROLES = ("Role", "ClusterRole")


@pytest.fixture(scope="module")
def defaults():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render(EVERY_OPTION)


def rules_for(objects, resource):
    rules = (rule for role in of_kind(objects, *ROLES) for rule in role["rules"])
    return [rule for rule in rules if resource in rule["resources"]]


def test_generated_files_match_their_sources(defaults):
    stale = [str(path) for path, content in generated.FILES.items() if path.read_text() != content()]
    assert not stale, "run: make manifests"
    crds = of_kind(defaults, "CustomResourceDefinition")
    assert {crd["metadata"]["name"]: crd["spec"] for crd in crds} == {
        crd["metadata"]["name"]: crd["spec"] for crd in definitions()
    }


def test_deleting_the_plain_manifest_cannot_delete_a_group():
    objects = list(yaml.safe_load_all(generated.MANIFEST.read_text()))
    assert only(objects, "Deployment") and not of_kind(objects, "CustomResourceDefinition")


def test_the_chart_has_the_packages_version_and_passes_lint():
    project = tomllib.loads((generated.DEPLOY.parent / "pyproject.toml").read_text())["project"]
    chart = yaml.safe_load((generated.CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == project["version"]
    assert "0 chart(s) failed" in helm("lint", "--strict", generated.CHART, values=EVERY_OPTION)


def test_the_commands_accept_the_arguments_that_the_chart_gives_them(defaults, everything):
    for objects, namespaces in ((defaults, ()), (everything, ("default",))):
        parsed = {}
        for kind, command in (("Deployment", run), ("Job", release)):
            name, *flags = container(only(objects, kind))["args"]
            parser = argparse.ArgumentParser(allow_abbrev=False)
            command.configure(parser)
            parsed[name] = parser.parse_args(flags)
        assert parsed.keys() == {"run", "release"}
        assert parsed["run"].watch_namespaces == namespaces


def test_no_rule_has_a_wildcard_or_a_secret_but_our_own(defaults, everything):
    for role in of_kind(defaults + everything, *ROLES):
        assert "*" not in str(role["rules"])
    assert [(rule["resourceNames"], rule["verbs"]) for rule in rules_for(defaults, "secrets")] == [
        (["understudy-webhook"], ["get", "patch"])
    ]
    assert not rules_for(of_kind(defaults, "ClusterRole"), "secrets")
    for users in ("deployments", "replicasets", "statefulsets", "nodes", "namespaces"):
        assert all({*rule["verbs"]} <= {"get", "list", "watch"} for rule in rules_for(defaults, users))


def test_a_mounted_certificate_takes_away_the_right_to_make_one(everything):
    assert not rules_for(everything, "secrets") + rules_for(everything, "validatingwebhookconfigurations")
    assert not of_kind(everything, "Secret")


def test_the_webhook_fails_open_and_leaves_out_our_namespace_and_kube_system(defaults):
    (webhook,) = of_kind(defaults, "ValidatingWebhookConfiguration")[0]["webhooks"]
    (excluded,) = webhook["namespaceSelector"]["matchExpressions"]
    assert webhook["failurePolicy"] == "Ignore"
    assert (excluded["operator"], excluded["values"]) == ("NotIn", ["kube-system", generated.NAMESPACE])


def test_the_operator_neither_holds_up_a_drain_nor_preempts_a_workload(defaults):
    assert "volumes" not in only(defaults, "Deployment")["spec"]["template"]["spec"]
    assert only(defaults, "PodDisruptionBudget")["spec"]["maxUnavailable"] == 1
    assert only(defaults, "PriorityClass")["preemptionPolicy"] == "Never"


def test_without_cluster_objects_everything_is_in_a_namespace():
    objects = render({"watchNamespaces": ["a", "123"], "clusterObjects": False})
    assert {obj["metadata"].get("namespace") for obj in objects} == {"a", "123", generated.NAMESPACE}


def test_the_guard_is_printed_before_the_crds(defaults):
    order = [obj["metadata"]["name"] for obj in defaults]
    assert order.index(guard.NAME) < min(order.index(crd["metadata"]["name"]) for crd in definitions())


def test_argo_cd_is_refused_by_the_kinds_that_it_passes_in_unless_surge_runs_alone():
    upstream = "--api-versions=workloads.x-k8s.io/v1alpha2/RoleInstanceSet"
    with pytest.raises(HelmFailed, match="understudy adopt"):
        render(None, upstream)
    objects = render({"surgeOnly": True}, upstream)
    assert only(objects, "CustomResourceDefinition")["spec"]["names"]["kind"] == "Surge"
    rules = [rule for role in of_kind(objects, *ROLES) for rule in role["rules"]]
    on_groups = {
        verb for rule in rules if "workloads.x-k8s.io" in rule["apiGroups"] for verb in rule["verbs"]
    }
    assert on_groups == {"get", "list", "watch"}


def test_a_parent_chart_can_switch_it_on_and_off(tmp_path, defaults):
    shutil.copytree(generated.CHART, tmp_path / "charts" / "understudy")
    dependency = {"name": "understudy", "version": "*", "condition": "understudy.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(parent))

    def with_it(enabled):
        return render({"understudy": {"enabled": enabled}, "global": {"team": "a"}}, chart=tmp_path)

    assert with_it(True) == defaults
    assert with_it(False) == []


def test_a_digest_wins_over_the_tag():
    digest = "sha256:" + "0" * 64
    objects = render({"image": {"repository": "host:5000/u", "tag": "1", "digest": digest}})
    images = {container(workload)["image"] for workload in of_kind(objects, "Deployment", "Job")}
    assert images == {f"host:5000/u@{digest}"}


def test_the_service_monitor_selects_the_service_that_names_the_alerts_job(everything):
    wanted = only(everything, "ServiceMonitor")["spec"]["selector"]["matchLabels"]
    services = (service["metadata"] for service in of_kind(everything, "Service"))
    assert [each["name"] for each in services if wanted.items() <= each["labels"].items()] == ["understudy"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"surge": {"deadline": "0m"}}, "deadline"),
        ({"watchNamespaces": ["a,b"]}, "watchNamespaces"),
        ({"image": {"repository": "host/understudy:1.0"}}, "repository"),
        ({"clusterObjects": False}, "needs watchNamespaces"),
        ({"surgeOnly": True, "clusterObjects": False, "watchNamespaces": ["a"]}, "needs clusterObjects"),
        ({"webhook": {"certificateSecret": "tls"}}, "needs webhook.caBundle"),
    ],
)
def test_a_mistaken_value_is_refused_by_name(values, complaint):
    with pytest.raises(HelmFailed, match=complaint):
        render(values)
