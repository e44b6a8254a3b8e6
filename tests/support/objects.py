"""Small manifests, and ways to read objects that are plain dicts."""


def template(image="engine:1", labels=None, annotations=None, **spec):
    return {
        "metadata": {"labels": labels or {}, "annotations": annotations or {}},
        "spec": {"containers": [{"name": "main", "image": image}], **spec},
    }


def pod(name, image="engine:1", **fields):
    body = template(image, **fields)
    return {"apiVersion": "v1", "kind": "Pod", **body, "metadata": {"name": name, **body["metadata"]}}


def deployment(name, replicas=1, image="engine:1", annotations=None, **pod_spec):
    """Its pods have the label app=<name>."""
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template(image, {"app": name}, **pod_spec),
        },
    }


def budget(name, annotations=None, **spec):
    """Selects app=<name>. For example `budget("web", minAvailable=1)`."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"selector": {"matchLabels": {"app": name}}, **spec},
    }


def condition(obj, type):
    """The condition, or an empty dict."""
    return next((c for c in obj.get("status", {}).get("conditions", ()) if c["type"] == type), {})


def names(objects):
    return sorted(obj["metadata"]["name"] for obj in objects)


def uids(objects):
    """By name."""
    return {obj["metadata"]["name"]: obj["metadata"]["uid"] for obj in objects}
