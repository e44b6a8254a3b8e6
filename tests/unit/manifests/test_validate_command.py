import json

import pytest
import yaml

from tests.support.command_line import UNDERSTUDY, understudy
from tests.support.docs import files_in
from tests.support.faulty_manifests import ACCEPTED, REFUSED_BY_THE_CRD
from tests.support.objects import pod, template
from tests.support.paths import MANIFESTS
from tests.support.scaling import action, adapter, groupset, warmup
from tests.support.specs import gang_policy, manifest, standalone
from understudy.controllers.api import labels

GROUP = """\
apiVersion: workloads.x-k8s.io/v1alpha2
kind: RoleBasedGroup
metadata:
  name: demo
spec:
  roles:
    - name: prefill
      replica: 2
      standalonePattern:
        template:
          spec:
            containers:
              - name: main
                image: engine:1
                imagePullPolcy: Always
    - name: router
      dependencies:
        - prefil
      standalonePattern: {template: {spec: {containers: [{name: main, image: router}]}}}
"""
PROFILE = manifest() | {
    "kind": "ClusterEngineRuntimeProfile",
    "spec": {"containers": [{"name": "a", "imag": "b"}]},
}
IN_SET = "spec.groupTemplate"
REFUSED_LATER = [
    (
        manifest(standalone()) | {"apiVersion": "workloads.x-k8s.io/v1alpha1"},
        "apiVersion",
        "understudy migrate",
    ),
    (manifest(standalone()) | {"apiVersion": "workload.x-k8s.io/v1alpha2"}, "apiVersion", "is not served"),
    (manifest(standalone()) | {"kind": "RolebasedGroup"}, "kind", 'did you mean "RoleBasedGroup"?'),
    (
        manifest(standalone(), annotations={"understudy.dev/surge": "enable"}),
        'metadata.annotations["understudy.dev/surge"]',
        'did you mean "enabled"?',
    ),
    (
        groupset(standalone(dependencies=["web"])),
        f"{IN_SET}.spec.roles[0].dependencies",
        "wait for each other",
    ),
    (
        groupset(standalone(), template={"metadata": {"annotations": {labels.GANG: "yes"}}}),
        f'{IN_SET}.metadata.annotations["{labels.GANG}"]',
        '"true" or "false"',
    ),
    (
        manifest(standalone(), annotations={"understudy.dev/keep-failed": "1d"}),
        'metadata.annotations["understudy.dev/keep-failed"]',
        "not a duration",
    ),
    (
        manifest(standalone(annotations={"understudy.dev/unready-deadline": "300"})),
        'spec.roles[0].annotations["understudy.dev/unready-deadline"]',
        "not a duration",
    ),
    (PROFILE, "spec.containers[0].imag", 'did you mean "image"?'),
    (
        warmup(targetNodes={"nodeNames": ["n"], **action("x", volumes=[{"name": "v", "emptydir": {}}])}),
        "spec.targetNodes.customizedAction.volumes[0].emptydir",
        'did you mean "emptyDir"?',
    ),
]


def lines(*documents):
    return "\n".join(json.dumps(document) for document in documents)


def test_every_fault_is_reported_at_once_with_file_line_and_field(tmp_path):
    (tmp_path / "group.yaml").write_bytes(GROUP.replace("\n", "\r\n").encode("utf-8-sig"))
    code, out, _ = understudy("validate", "group.yaml", cwd=tmp_path)
    container = "spec.roles[0].standalonePattern.template.spec.containers[0]"
    assert code == 1
    assert out.replace("error: RoleBasedGroup/demo: ", "").splitlines() == [
        'group.yaml:8: spec.roles[0].replica: unknown field; did you mean "replicas"?',
        f'group.yaml:15: {container}.imagePullPolcy: unknown field; did you mean "imagePullPolicy"?',
        'group.yaml:18: spec.roles[1].dependencies[0]: there is no role "prefil"; did you mean "prefill"?',
        "checked: 1, other kinds: 0, errors: 3, warnings: 0",
    ]


def test_each_kind_of_fault_names_its_field_and_its_fix():
    cases = REFUSED_BY_THE_CRD + REFUSED_LATER
    code, out, _ = understudy("validate", "-", input=lines(*(document for document, _, _ in cases)))
    assert code == 1
    for number, (_, field, advice) in enumerate(cases, 1):
        found = [line for line in out.splitlines() if line.startswith(f"<stdin>:{number}: error")]
        assert len(found) == 1 and f": {field}: " in found[0] and advice in found[0], (field, found)


def test_sound_manifests_pass_among_other_kinds_and_as_a_kubectl_plugin(tmp_path):
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all([None, pod("other"), *ACCEPTED]))
    (tmp_path / "README.md").write_text("not a manifest")
    result = understudy(
        "validate", "--strict", "-f", tmp_path, command=UNDERSTUDY.with_name("kubectl-understudy")
    )
    assert result == (0, f"checked: {len(ACCEPTED)}, other kinds: 1, errors: 0, warnings: 0\n", "")


def test_references_are_checked_between_objects():
    documents = manifest(standalone()), adapter("a", role="wbe"), gang_policy(["web", "wbe"])
    code, out, _ = understudy("validate", "-", input=lines(*documents))
    assert code == 1 and out.count('no role "wbe"; did you mean "web"?') == 2


def test_what_cannot_be_checked_offline_fails_only_when_strict():
    text = lines(manifest(standalone(engineRuntimes=[{"profileName": "shared", "injectContainers": ["x"]}])))
    code, out, _ = understudy("validate", "-", input=text)
    assert code == 0 and "warning" in out and '"shared", which is not in these files' in out
    assert understudy("validate", "--strict", "-", input=text).code == 1


def test_bad_files_do_not_hide_each_other_and_their_text_stays_text(tmp_path):
    (tmp_path / "a.yaml").write_text("a: [\n")
    hostile = manifest(standalone(pod=template(**{"é\n::error::\x1b[2J": 1})))
    code, out, _ = understudy("validate", "a.yaml", "missing.yaml", "-", input=lines(hostile), cwd=tmp_path)
    assert code == 1 and "\x1b" not in out
    assert [line.split(":")[0] for line in out.splitlines()] == [
        "<stdin>",
        "a.yaml",
        "missing.yaml",
        "checked",
    ]


def test_the_manifests_in_the_scaling_page_are_valid():
    examples = files_in("scaling.md")
    assert len(examples) == 3
    assert understudy("validate", "--strict", "-", input="---\n".join(examples.values())).code == 0


def test_no_file_is_a_usage_error():
    code, _, err = understudy("validate")
    assert code == 2 and "give a FILE" in err


def test_every_shape_of_manifest_is_valid():
    code, out, _ = understudy("validate", MANIFESTS / "v1alpha2")
    assert code == 0 and "checked: 21, other kinds: 2, errors: 0" in out, out


def test_pod_fields_of_later_releases_are_accepted():
    newer = template(workloadRef={"name": "w", "podGroup": "g"}, schedulingGroup={"podGroupName": "g"})
    assert understudy("validate", "--strict", "-", input=lines(manifest(standalone(pod=newer)))).code == 0


@pytest.fixture
def nested_folder(tmp_path):
    (tmp_path / "prod" / "east").mkdir(parents=True)
    (tmp_path / "top.json").write_text(lines(manifest(standalone())))
    (tmp_path / "prod" / "east" / "group.yaml").write_text(GROUP)
    return tmp_path


def test_a_subfolder_that_is_skipped_is_named(nested_folder):
    code, out, _ = understudy("validate", "--strict", ".", cwd=nested_folder)
    assert (code, out.splitlines()[0]) == (
        0,
        "prod: note: this subfolder is skipped; -R reads subfolders too",
    )


def test_subfolders_are_read_on_request_and_links_to_folders_are_not_followed(nested_folder):
    (nested_folder / "prod" / "loop").symlink_to(nested_folder)
    code, out, _ = understudy("validate", "-R", ".", cwd=nested_folder)
    assert code == 1 and "prod/east/group.yaml:8: error" in out and "checked: 2," in out
    assert "prod/loop: note: this link to a folder is skipped" in out
