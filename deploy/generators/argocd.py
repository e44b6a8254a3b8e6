"""Argo CD's health checks, as a patch of its ConfigMap. One script serves every kind."""

import json
import textwrap
from pathlib import Path

from understudy.controllers.api import controls, labels
from understudy.runtime.objects import Json

_HEAD = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
"""


def config_map(crds: list[Json]) -> str:
    first, *others = (
        f"  resource.customizations.health.{crd['spec']['group']}_{crd['spec']['names']['kind']}"
        for crd in crds
    )
    script = textwrap.indent(_script(), "    ")
    return f"{_HEAD}{first}: &health |\n{script}" + "".join(f"{key}: *health\n" for key in others)


def _script() -> str:
    keys = ", ".join(f"[{json.dumps(key)}] = true" for key in controls.ALL)
    prefixes = ", ".join(json.dumps(each.removesuffix("/")) for each in (labels.PREFIX, labels.OLD_PREFIX))
    constants = f"local CONTROLS = {{{keys}}}\nlocal FEATURE_PREFIXES = {{{prefixes}}}\n"
    return constants + Path(__file__).with_name("health.lua").read_text()
