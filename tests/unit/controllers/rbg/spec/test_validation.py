import copy
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.objects import template
from tests.support.specs import (
    allocates,
    component,
    custom,
    group,
    leader_worker,
    problems,
    profiles,
    standalone,
)
from understudy.controllers.api import labels
from understudy.controllers.api.ordinals import DENSE
from understudy.controllers.rbg.previews import preview
from understudy.controllers.rbg.problems import Invalid
from understudy.controllers.rbg.spec import limits
from understudy.controllers.rbg.spec.resolution import resolve
from understudy.manifests.fields import misspelt_fields

BASE = [{"name": "base", "template": template()}]
LONG_PORTS = [{"name": f"{'p' * 50}{n}", "port": n} for n in range(1, 9)]


def referring(name="base", patch=None):
    return {"name": "web", "standalonePattern": {"templateRef": {"name": name, "patch": patch or {}}}}


def with_container(**fields):
    return {"spec": {"containers": [{"name": "main", "image": "engine:1", **fields}]}}


def case(id, roles, reason, field, words, **options):
    return pytest.param(roles, options, reason, field, words, id=id)


@pytest.mark.parametrize(
    ("roles", "options", "reason", "field", "words"),
    [
        case(
            "unknown dependency",
            [standalone("router", dependencies=["prefil"]), standalone("prefill")],
            "UnknownDependency",
            "spec.roles[0].dependencies[0]",
            'did you mean "prefill"?',
        ),
        case(
            "cycle",
            [standalone(name, dependencies=[after]) for name, after in ("ab", "bc", "ca")],
            "DependencyCycle",
            "spec.roles[0].dependencies",
            "a -> b -> c -> a",
        ),
        case(
            "own dependency",
            [standalone("a", dependencies=["a"])],
            "DependencyCycle",
            "dependencies",
            "a -> a",
        ),
        case(
            "unknown template",
            [referring("bsae")],
            "UnknownTemplate",
            "spec.roles[0].standalonePattern.templateRef.name",
            'did you mean "base"?',
            roleTemplates=BASE,
        ),
        case("no pattern", [{"name": "web"}], "InvalidRole", "spec.roles[0]", "exactly one"),
        case("two patterns", [standalone() | leader_worker()], "InvalidRole", "spec.roles[0]", "exactly one"),
        case(
            "no template", [{"name": "a", "standalonePattern": {}}], "InvalidRole", "Pattern", "templateRef"
        ),
        case("no pods", [custom("a", component("b", 0))], "InvalidRole", "components", "no pods"),
        case("one name twice", [standalone(), standalone()], "Duplicate", "spec.roles[1]", '"web"'),
        case("dotted name", [standalone()], "InvalidName", "metadata.name", "DNS label", name="llama-3.1"),
        case(
            "long pod name", [leader_worker("r" * 29)], "NameTooLong", "roles[0].name", "by 1", name="g" * 30
        ),
        case(
            "long stateless name",
            [standalone("r" * 28, annotations={labels.INSTANCE_PATTERN: "Stateless"})],
            "NameTooLong",
            "roles[0].name",
            "by 2",
            name="g" * 30,
        ),
        case(
            "no room for a spare's ordinal",
            [standalone("r" * 30, replicas=10)],
            "NameTooLong",
            "roles[0].name",
            "-10",
            name="g" * 30,
        ),
        case(
            "two roles with one pod name",
            [leader_worker("a"), standalone("a-0")],
            "NameCollision",
            "spec.roles[1].name",
            '"demo-a-0-0"',
        ),
        case("too many pods", [leader_worker(size=8, replicas=1251)], "TooLarge", "spec.roles", "10008 pods"),
        case(
            "too large an instance",
            [custom("a", component("b", 1024), component("c"))],
            "TooLarge",
            "spec.roles[0]",
            "1025 pods",
        ),
        case(
            "too deep a template",
            [standalone(pod=template(deep=reduce(lambda inner, _: [inner], range(600), [])))],
            "TooLarge",
            "standalonePattern.template",
            "32 levels",
        ),
        case(
            "too large a discovery file",
            [standalone(replicas=2000, servicePorts=LONG_PORTS)],
            "TooLarge",
            "spec.roles",
            "ConfigMap",
        ),
        case(
            "too long a node history",
            [standalone(replicas=5000, annotations={labels.INPLACE_SCHEDULING: "Preferred"})],
            "TooLarge",
            "spec.roles",
            "to Component",
        ),
        case(
            "no budget",
            [standalone(rolloutStrategy={"rollingUpdate": {"maxUnavailable": "0%"}})],
            "InvalidRole",
            "rollingUpdate",
            "both 0",
        ),
        case(
            "backoff upside down",
            [leader_worker(pattern={"restartPolicyConfig": {"maxDelaySeconds": 5}})],
            "InvalidRole",
            "leaderWorkerPattern.restartPolicyConfig",
            "baseDelaySeconds",
        ),
        *(
            case(
                kind,
                [standalone(annotations={labels.WORKLOAD_TYPE: kind})],
                "DeprecatedWorkloadType",
                '"]',
                way,
            )
            for kind, way in {
                "apps/v1/StatefulSet": "remove this annotation",
                "apps/v1/Deployment": "Stateless",
                "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet": "RBG_LWP_",
            }.items()
        ),
        case(
            "annotation's value",
            [standalone(annotations={labels.INSTANCE_PATTERN: "stateless"})],
            "InvalidAnnotation",
            'role-instance-pattern"]',
            '"Stateful" or "Stateless"',
        ),
        case(
            "gang timeout",
            [standalone()],
            "InvalidAnnotation",
            'timeout"]',
            "seconds",
            annotations={labels.GANG: "true", labels.GANG_TIMEOUT: "2m"},
        ),
        case(
            "label",
            [standalone(pod=template(labels={"a": "b c"}))],
            "InvalidLabel",
            "metadata.labels.a",
            "b c",
        ),
        case(
            "no containers",
            [standalone(pod={"spec": {}})],
            "InvalidPodTemplate",
            "template.spec",
            "containers",
        ),
        case(
            "containers outside spec",
            [standalone(pod=with_container()["spec"])],
            "InvalidPodTemplate",
            "standalonePattern.template",
            "unknown field `containers`",
        ),
        case(
            "a number for a string",
            [standalone(pod=with_container(env=[{"name": "PORT", "value": 80}]))],
            "InvalidPodTemplate",
            "template.spec.containers[0].env[0].value",
            "in quotes",
        ),
        case(
            "a patch for a misspelt container",
            [referring(patch={"spec": {"containers": [{"name": "mian", "args": ["-v"]}]}})],
            "InvalidPodTemplate",
            "templateRef.patch.spec.containers[0]",
            '"mian" has no image',
            roleTemplates=BASE,
        ),
        case(
            "a fault in the base, under a sound patch",
            [referring(patch={"spec": {"containers": [{"name": "side", "image": "side:1"}]}})],
            "InvalidPodTemplate",
            "spec.roleTemplates[0].template.spec.containers[0].args",
            "array",
            roleTemplates=[{"name": "base", "template": with_container(args="-v")}],
        ),
        case(
            "a patch without its merge key",
            [leader_worker(pattern={"workerTemplatePatch": {"spec": {"containers": [{"image": "a"}]}}})],
            "InvalidPatch",
            "workerTemplatePatch.spec.containers[0]",
            "has no name",
        ),
        case(
            "one port twice",
            [standalone(servicePorts=[{"name": "a-b", "port": 1}, {"name": "a_b", "port": 2}])],
            "Duplicate",
            "servicePorts[1]",
            "a-b",
        ),
        case(
            "component cycle",
            [custom("r", *(component(a, depends={"startAfter": [b]}) for a, b in ("ab", "ba")))],
            "DependencyCycle",
            "components",
            "to start",
        ),
        case(
            "unknown component",
            [custom("r", component("leader"), component("b", depends={"deleteAfter": ["leadr"]}))],
            "UnknownDependency",
            'components[1].annotations["rolebasedgroup.workloads.x-k8s.io/component-depends-on"]',
            'did you mean "leader"?',
        ),
        case(
            "misspelt JSON key",
            [custom("r", component("a", depends={"startafter": []}))],
            "InvalidAnnotation",
            'depends-on"]',
            "startafter",
        ),
        case(
            "not JSON",
            [standalone(pod=template(annotations={labels.PORT_ALLOCATOR: "{allocations: []}"}))],
            "InvalidAnnotation",
            'port-allocator"]',
            "JSON",
        ),
        case(
            "unknown port",
            [
                custom(
                    "r",
                    component("a", ports=allocates("grpc")),
                    component(
                        "b", discovers={"portRefs": [{"env": "P", "component": "a", "portName": "gprc"}]}
                    ),
                )
            ],
            "InvalidAnnotation",
            "components[1].annotations",
            'did you mean "grpc"?',
        ),
        case(
            "index past the size",
            [
                custom(
                    "r",
                    component(
                        "a", 2, discovers={"addressRefs": [{"env": "A", "component": "a", "index": 2}]}
                    ),
                )
            ],
            "InvalidAnnotation",
            "annotations",
            "below its size, 2",
        ),
        case(
            "missing profile",
            [standalone(engineRuntimes=[{"profileName": "gpu"}])],
            "ProfileNotFound",
            "engineRuntimes[0].profileName",
            "create it",
        ),
        case(
            "broken profile",
            [standalone(engineRuntimes=[{"profileName": "gpu"}])],
            "InvalidEngineRuntime",
            "profileName",
            "spec.containers[0]",
            known=profiles(gpu={"containers": [{"image": "a"}]}),
        ),
        case(
            "unknown container to inject",
            [standalone(engineRuntimes=[{"profileName": "gpu", "injectContainers": ["mian"]}])],
            "InvalidEngineRuntime",
            "injectContainers[0]",
            'did you mean "main"?',
            known=profiles(gpu={}),
        ),
    ],
)
def test_a_fault_names_its_field_and_remedy(roles, options, reason, field, words):
    [problem] = problems(*roles, **options)
    assert problem.reason == reason
    assert problem.field.endswith(field)
    assert words in str(problem)


def test_all_faults_are_found_and_the_message_stays_short():
    with pytest.raises(Invalid) as caught:
        resolve(group(*(standalone(f"r{n}", dependencies=["x" * 9000]) for n in range(10))))
    assert len(caught.value.problems) == 10
    assert str(caught.value).endswith("and 7 more")
    assert len(str(caught.value)) < 1024


def test_what_is_near_a_limit_is_accepted():
    near = [
        standalone("r" * 30, replicas=9),
        leader_worker("a", replicas=2),
        standalone("a-9"),
        standalone("a-b"),
    ]
    assert len(resolve(group(*near, name="g" * 30)).blueprints) == 4
    assert resolve(group(leader_worker(size=8, replicas=1250))).blueprints


def test_an_autoscalers_count_meets_the_same_limits():
    small = group(leader_worker(size=8))
    [problem] = limits.exceeded(small, resolve(small).blueprints, {"engine": 2000}, {"engine": DENSE})
    assert problem.reason == "TooLarge"


@pytest.mark.parametrize(
    ("role", "annotations", "words"),
    [
        (standalone(), {labels.PREFIX + "gang-scheduling": "true"}, f'did you mean "{labels.GANG}"?'),
        (standalone(), {labels.INSTANCE_PATTERN: "Stateless"}, "move it to a role's annotations"),
        (standalone(annotations={labels.RESTART_TRIGGER_POLICY: "Ignore"}), {}, "move it to a pod template"),
        (standalone(annotations={labels.INPLACE_AVOID: "broken"}), {}, "in-place scheduling is off"),
        (
            standalone(annotations={labels.INPLACE_SCHEDULING: "Required"}),
            {labels.EXCLUSIVE_TOPOLOGY: "zone"},
            "exclusive topology decides",
        ),
        (standalone(pod=template(hostname="mine")), {}, "template.spec.hostname"),
        (standalone(pod={**template(), "metadata": {"name": "mine"}}), {}, "template.metadata.name"),
        (standalone(servicePorts=[{"port": 80, "nodePort": 30080}]), {}, "headless"),
        (
            standalone(
                podManagementPolicy="OrderedReady", annotations={labels.INSTANCE_PATTERN: "Stateless"}
            ),
            {},
            "has no order",
        ),
    ],
)
def test_a_setting_without_effect_is_reported(role, annotations, words):
    [warning] = resolve(group(role, annotations=annotations)).warnings
    assert words in str(warning)


def test_misspelt_template_fields_are_found_offline():
    patch = {
        "spec": {"containers": [{"name": "main", "$patch": "merge", "ports": [{"containerPort": "80"}]}]}
    }
    pattern = {"template": with_container(imagePullPolcy="Always"), "workerTemplatePatch": patch}
    assert [str(problem) for problem in misspelt_fields(group(leader_worker(pattern=pattern)))] == [
        "spec.roles[0].leaderWorkerPattern.template.spec.containers[0].imagePullPolcy: "
        'unknown field; did you mean "imagePullPolicy"?',
        "spec.roles[0].leaderWorkerPattern.workerTemplatePatch.spec.containers[0].ports[0].containerPort: "
        "this must be a whole number; remove the quotes",
    ]


RICH = template(
    labels={"a": "b"},
    annotations={labels.PORT_ALLOCATOR: '{"allocations": [{"name": "p", "env": "P"}]}'},
    hostNetwork=True,
    volumes=[{"name": "v", "emptyDir": {}}],
    readinessGates=[{"conditionType": "Mine"}],
    initContainers=[{"name": "init", "image": "a", "env": [{"name": "A", "value": "b"}]}],
    containers=[
        {
            "name": "main",
            "image": "a",
            "args": ["-v"],
            "ports": [{"containerPort": 1}],
            "resources": {"limits": {"cpu": 1}},
            "volumeMounts": [{"name": "v", "mountPath": "/v"}],
        }
    ],
    affinity={
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "a"}]},
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": []}]
            }
        },
    },
)


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for step, child in children:
        yield (*path, step)
        yield from places(child, (*path, step))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    place=st.sampled_from(list(places(RICH))),
    junk=st.sampled_from(
        [None, 1, "x", "", True, [], [None], [[]], {}, {"$patch": []}, {"$retainKeys": [{}]}]
    ),
    as_patch=st.booleans(),
    exclusive=st.booleans(),
)
def test_junk_anywhere_in_a_template_is_a_problem_and_never_a_crash(place, junk, as_patch, exclusive):
    broken = parent = copy.deepcopy(RICH)
    for step in place[:-1]:
        parent = parent[step]
    parent[place[-1]] = junk
    pattern = {"template": RICH, "leaderTemplatePatch": broken} if as_patch else {"template": broken}
    steered = {labels.INPLACE_SCHEDULING: "Required", labels.INPLACE_AVOID: "a"}
    annotations = {labels.EXCLUSIVE_TOPOLOGY: "zone"} if exclusive else {}
    subject = group(leader_worker(pattern=pattern, annotations=steered), annotations=annotations)
    found = misspelt_fields(subject)
    try:
        assert sum(obj["kind"] == "Pod" for obj in preview(subject)) == 2
    except Invalid as error:
        found += error.problems
    assert all(problem.field.startswith("spec.roles[0].leaderWorkerPattern.") for problem in found)
