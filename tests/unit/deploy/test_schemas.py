"""What an editor, or `kubectl explain`, can tell the author of a manifest."""

import json

import jsonschema_rs
import pytest
import yaml

from deploy.generators.whole_schemas import whole_schema
from deploy.render import JSON_SCHEMA
from tests.support import scaling
from tests.support.paths import ROOT
from tests.support.specs import leader_worker, manifest, standalone
from understudy.controllers.api.crds import definitions

MANIFESTS = [*ROOT.glob("examples/*.yaml"), *ROOT.glob("tests/support/manifests/v1alpha2/*.yaml")]


@pytest.fixture(scope="module")
def validator():
    return jsonschema_rs.Draft7Validator(json.loads(JSON_SCHEMA.read_text()))


def faults(validator, document):
    return ["/".join(map(str, error.instance_path)) for error in validator.iter_errors(document)]


def test_the_examples_pass_with_the_other_kinds_beside_them(validator):
    documents = [each for path in MANIFESTS for each in yaml.safe_load_all(path.read_text())]
    assert len(documents) > len(MANIFESTS) > 10
    assert [fault for each in documents for fault in faults(validator, each)] == []


def test_a_patch_may_use_null_and_directives(validator):
    patch = {"spec": {"affinity": None, "containers": [{"name": "a", "$patch": "delete"}]}}
    assert faults(validator, manifest(leader_worker(pattern={"workerTemplatePatch": patch}))) == []


@pytest.mark.parametrize(
    ("document", "place"),
    [
        (manifest(standalone(replica=2)), "spec/roles/0"),
        (manifest(standalone(replicas="2")), "spec/roles/0/replicas"),
        (manifest(standalone()) | {"apiVersion": "workloads.x-k8s.io/v1alpha1"}, "apiVersion"),
        (
            scaling.groupset(standalone(pod={"spec": {"containers": [{"imagePullPolcy": "Never"}]}})),
            "spec/groupTemplate/spec/roles/0/standalonePattern/template/spec/containers/0",
        ),
        (
            scaling.warmup(targetNodes=scaling.preload("a") | {"nodeNames": ["a"]}, tolerations=[{"key": 1}]),
            "spec/tolerations/0/key",
        ),
    ],
)
def test_a_mistake_is_found_in_its_place(validator, document, place):
    assert faults(validator, document) == [place]


def fields(schema, path=""):
    for keyword in schema.keys() & {"items", "additionalProperties"}:
        yield from fields(schema[keyword], path)
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")


def test_only_the_drafts_that_we_accept_and_ignore_are_left_free_form():
    free_form = {
        path.rpartition(".")[2]
        for crd in definitions()
        for path, field in fields(whole_schema(crd))
        if "x-kubernetes-preserve-unknown-fields" in field.get("items", field)
    }
    assert free_form == {"lifecycle", "targetContainers", "containerPatches"}, "name it in whole_schemas.py"


@pytest.mark.parametrize("crd", definitions(), ids=lambda crd: crd["spec"]["names"]["kind"])
def test_every_field_has_a_description(crd):
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    undescribed = {path for path, field in fields(schema) if "description" not in field}
    # The API server describes these itself, and allows no description of metadata.
    assert undescribed == {".apiVersion", ".kind", ".metadata"}
