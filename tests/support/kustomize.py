"""Running Kustomize on a folder that a test describes."""

import subprocess

import yaml

from understudy.runtime.testing import tools

KUSTOMIZE = "kustomize=5.8.1"


def build(folder, objects=(), component=None, patches=(), **kustomization):
    """What it makes of `objects`. `component` is a folder of deploy/."""
    folder.mkdir(exist_ok=True)
    (folder / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    kustomization["resources"] = ["objects.yaml", *kustomization.get("resources", ())]
    kustomization["patches"] = [{"patch": yaml.safe_dump(patch)} for patch in patches]
    if component:
        (folder / "component").symlink_to(component)
        kustomization["components"] = ["component"]
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    command = [tools.install(KUSTOMIZE) / "kustomize", "build", folder]
    return list(yaml.safe_load_all(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
