"""What Kustomize must be told of our kinds: which lists merge by key, and which fields name other objects."""

from deploy.generators.whole_schemas import field_paths, identity, whole_schema
from understudy.controllers.rbg.template.merge import MERGE_KEYS
from understudy.runtime.objects import Json

_ENDS_OF_REFERENCES = {
    "ConfigMap": ("/configMap/name", "/configMapRef/name", "/configMapKeyRef/name"),
    "Secret": (
        "/secret/name",
        "/secret/secretName",
        "/envFrom/secretRef/name",
        "/secretKeyRef/name",
        "/imagePullSecrets/name",
        "/pullSecrets/name",
    ),
    "PersistentVolumeClaim": ("/persistentVolumeClaim/claimName",),
    "ServiceAccount": ("/serviceAccountName",),
    "PriorityClass": ("/priorityClassName",),
    "Service": ("/serviceName",),
    "RoleBasedGroup": ("/scaleTargetRef/name", "/targetRoleBasedGroup/name"),
    "ClusterEngineRuntimeProfile": ("/profileName",),
}
_AUTOSCALERS = ("HorizontalPodAutoscaler", "ScaledObject")


def schema(crds: list[Json]) -> Json:
    definitions: Json = {}
    paths = {}
    for crd in crds:
        kind = identity(crd)
        definitions[f"dev.understudy.{kind['kind']}"] = _merging(whole_schema(crd), definitions) | {
            "x-kubernetes-group-version-kind": [kind]
        }
        # From the path it learns whether to set a namespace.
        scope = "/namespaces/{namespace}" if crd["spec"]["scope"] == "Namespaced" else ""
        path = f"/apis/{kind['group']}/{kind['version']}{scope}/{crd['spec']['names']['plural']}"
        paths[path] = {"get": {"x-kubernetes-group-version-kind": kind}}
    return {"definitions": definitions, "paths": paths}


def _merging(schema: Json, definitions: Json, key: str | None = None) -> Json:
    """Only what leads to a list that merges, which is nothing for most fields."""
    if "items" in schema:
        key = schema.get("x-kubernetes-list-map-keys", [key])[0]
        merges = {"x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": key}
        return {"type": "array", "items": _merging(schema["items"], definitions), **merges} if key else {}
    fields = {
        name: merging
        for name, each in schema.get("properties", {}).items()
        if (merging := _merging(each, definitions, MERGE_KEYS.get(name)))
    }
    if fields and (title := schema.get("title")):
        definitions[f"dev.understudy.{title}"] = {"type": "object", "properties": fields}
        return {"$ref": f"#/definitions/dev.understudy.{title}"}
    return {"type": "object", "properties": fields} if fields else {}


def name_references(crds: list[Json]) -> Json:
    paths = [
        (identity(crd)["kind"], path)
        for crd in crds
        for path in field_paths(whole_schema(crd))
        if "/ephemeralContainers/" not in path  # no pod can be created with one
    ]
    referrers = {
        target: [{"kind": kind, "path": path[1:]} for kind, path in paths if path.endswith(ends)]
        for target, ends in _ENDS_OF_REFERENCES.items()
    }
    for target in ("RoleBasedGroupSet", "RoleBasedGroupScalingAdapter"):
        referrers[target] = [{"kind": kind, "path": "spec/scaleTargetRef/name"} for kind in _AUTOSCALERS]
    return {"nameReference": [{"kind": kind, "fieldSpecs": specs} for kind, specs in referrers.items()]}
