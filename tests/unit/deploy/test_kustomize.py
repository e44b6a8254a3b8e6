"""Real Kustomize, with the component in deploy/kustomize."""

import pytest

from deploy.render import KUSTOMIZE
from tests.support import deployment, scaling
from tests.support.chart import only
from tests.support.kustomize import build
from tests.support.specs import component, custom, leader_worker, manifest, standalone
from understudy.controllers.api.group import API_VERSION


def pod(*containers, **spec):
    return {"spec": {"containers": list(containers), **spec}}


def named(items):
    return {item["name"]: item for item in items}


def profile(**spec):
    kind = {"apiVersion": API_VERSION, "kind": "ClusterEngineRuntimeProfile"}
    return kind | {"metadata": {"name": "tools"}, "spec": spec}


@pytest.mark.parametrize("wrap", [manifest, scaling.groupset])
def test_a_patch_of_one_roles_container_keeps_all_else(tmp_path, wrap):
    main = {"name": "main", "image": "a:1", "env": [{"name": "KEPT", "value": "1"}]}
    sidecar, added = {"name": "sidecar", "image": "b:1"}, {"name": "ADDED", "value": "2"}
    original = wrap(standalone("router"), standalone("engine", pod(main, sidecar), replicas=2))
    patch = wrap(standalone("engine", pod({"name": "main", "image": "a:2", "env": [added]})))

    def roles(folder, component):
        (built,) = build(tmp_path / folder, [original], component, [patch])
        return named(built["spec"].get("groupTemplate", built)["spec"]["roles"])

    patched = main | {"image": "a:2", "env": [added, *main["env"]]}
    assert roles("with", KUSTOMIZE) == named(
        [standalone("router"), standalone("engine", pod(patched, sidecar), replicas=2)]
    )
    assert roles("without", None).keys() == {"engine"}


@pytest.mark.parametrize("used_in", ["base", "overlay"])
def test_built_in_kinds_still_merge(tmp_path, used_in):
    web, patch = deployment("web"), deployment("web")
    patch["spec"] = {"template": pod({"name": "added", "image": "b:1"})}
    build(tmp_path / "base", [web], KUSTOMIZE if used_in == "base" else None)
    (built,) = build(
        tmp_path / "overlay", [], KUSTOMIZE if used_in == "overlay" else None, [patch], resources=["../base"]
    )
    assert len(built["spec"]["template"]["spec"]["containers"]) == 2


def test_generated_names_resolve_wherever_a_pod_is_described(tmp_path):
    container = {
        "name": "main",
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "a"}}}],
    }
    volumes = [
        {"name": "a", "configMap": {"name": "settings"}},
        {"name": "b", "secret": {"secretName": "token"}},
        {"name": "c", "projected": {"sources": [{"secret": {"name": "token"}}]}},
    ]
    template = pod(
        container, initContainers=[container], volumes=volumes, imagePullSecrets=[{"name": "token"}]
    )
    patches = dict.fromkeys(("leaderTemplatePatch", "workerTemplatePatch"), template)
    roles = (
        standalone("a", template),
        leader_worker("b", pattern=patches | {"templateRef": {"name": "shared", "patch": template}}),
        custom("c", component("one", pod=template)),
    )
    actions = {"customizedAction": {"containers": [container], "volumes": volumes}}
    objects = [
        manifest(*roles, roleTemplates=[{"name": "shared", "template": template}]),
        scaling.groupset(*roles),
        scaling.warmup(targetNodes=actions | {"imagePreload": {"pullSecrets": [{"name": "token"}]}}),
        profile(containers=[container], volumes=volumes),
    ]
    generators = {
        "configMapGenerator": [{"name": "settings", "literals": ["a=1"]}],
        "secretGenerator": [{"name": "token", "literals": ["a=1"]}],
    }
    built = build(tmp_path, objects, KUSTOMIZE, **generators)
    for kind, name in (("ConfigMap", "settings"), ("Secret", "token")):
        generated = only(built, kind)["metadata"]["name"]
        assert str(built).count(repr(generated)) == str(objects).count(repr(name)) + 1


def test_our_kinds_follow_each_others_names_and_a_profile_gets_no_namespace(tmp_path):
    target = {"apiVersion": API_VERSION, "kind": "RoleBasedGroupScalingAdapter", "name": "by-hand"}
    autoscaler = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "a"},
    }
    objects = [
        manifest(standalone(engineRuntimes=[{"profileName": "tools"}])),
        profile(),
        scaling.adapter("by-hand"),
        autoscaler | {"spec": {"scaleTargetRef": target}},
    ]
    built = build(tmp_path, objects, KUSTOMIZE, namePrefix="eu-", namespace="models")
    group = only(built, "RoleBasedGroup")
    assert group["metadata"]["namespace"] == "models"
    assert only(built, "ClusterEngineRuntimeProfile")["metadata"] == {"name": "eu-tools"}
    assert group["spec"]["roles"][0]["engineRuntimes"] == [{"profileName": "eu-tools"}]
    assert only(built, "RoleBasedGroupScalingAdapter")["spec"]["scaleTargetRef"]["name"] == "eu-demo"
    assert only(built, "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"] == "eu-by-hand"
