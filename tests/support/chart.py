"""Running Helm on the chart, and reading what it renders."""

import json
import os
import subprocess
import tempfile

import yaml

from deploy.render import CHART, HELM, NAMESPACE
from understudy.runtime.testing import tools

EVERY_OPTION = {
    "serviceMonitor": {"enabled": True},
    "prometheusRule": {"enabled": True},
    "dashboard": {"enabled": True},
    "networkPolicy": {"enabled": True},
    "webhook": {"certificateSecret": "tls", "caBundle": "PEM", "clientCAConfigMap": "callers"},
    "watchNamespaces": ["default"],
}


class HelmFailed(Exception):
    pass


def helm(*args, values=None, kubeconfig=os.devnull):
    with tempfile.TemporaryDirectory() as home:
        command = [tools.install(HELM) / "helm", *args, *(["--values=-"] if values else [])]
        env = {"HOME": home, "KUBECONFIG": str(kubeconfig)}
        result = subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True)
    if result.returncode:
        raise HelmFailed(result.stderr)
    return result.stdout


def render(values=None, *flags, namespace=NAMESPACE, chart=CHART):
    text = helm("template", "understudy", chart, f"--namespace={namespace}", *flags, values=values)
    return [item for obj in yaml.load_all(text, yaml.CSafeLoader) if obj for item in obj.get("items", [obj])]


def of_kind(objects, *kinds):
    return [obj for obj in objects if obj["kind"] in kinds]


def only(objects, kind):
    (found,) = of_kind(objects, kind)
    return found


def container(workload):
    (found,) = workload["spec"]["template"]["spec"]["containers"]
    return found
