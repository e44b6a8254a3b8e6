"""Flags may come before a command, as with kubectl."""

import pytest

from tests.support.command_line import UNDERSTUDY, understudy
from tests.support.paths import ROOT


@pytest.mark.parametrize("command", [UNDERSTUDY, UNDERSTUDY.with_name("kubectl-understudy")])
def test_a_flag_before_the_command_keeps_a_value_that_is_also_a_command(command):
    code, out, _ = understudy("-n", "status", "render", ROOT / "demo" / "group.yaml", command=command)
    assert code == 0 and "namespace: status\n" in out and "namespace: default" not in out


@pytest.mark.parametrize(
    "line",
    [
        "--kubeconfig absent -n x status",
        "--kubeconfig=absent -A -o json status",
        "--kubeconfig absent -nx rollout undo demo",
        "rollout --kubeconfig absent -n undo status demo",
    ],
)
def test_cluster_flags_before_the_command_reach_it(line, tmp_path):
    assert understudy(*line.split(), cwd=tmp_path) == (1, "", "error: kubeconfig absent does not exist\n")


def test_a_flag_that_the_command_lacks_is_refused():
    code, _, err = understudy("-n", "x", "crds")
    assert code == 2 and "unrecognized arguments: -n x" in err
