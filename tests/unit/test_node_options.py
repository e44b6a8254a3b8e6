"""The pools of nodes that `understudy sandbox` is asked for."""

import argparse

import pytest

from understudy.commands import node_options
from understudy.commands.node_options import Node
from understudy.runtime.errors import SetupError

GPU = "nvidia.com/gpu"


def nodes(flags):
    parser = argparse.ArgumentParser(exit_on_error=False)
    node_options.add_flags(parser)
    return node_options.nodes(parser.parse_args(flags.split()))


def test_each_further_count_starts_a_pool():
    assert nodes("") == [Node({}, {})] * 3
    assert nodes(f"--labels a=b --nodes 2 --capacity {GPU}=8 --labels c= --nodes 1 --capacity cpu=500m") == [
        *[Node({"a": "b", "c": ""}, {GPU: "8"})] * 2,
        Node({}, {"cpu": "500m", GPU: "0"}),
    ]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--capacity gpu=8", "no resource"),
        ("--capacity memory=1GB", "no amount of memory"),
        (f"--capacity {GPU}=0.5", "no amount"),
        ("--labels rack", "not NAME=VALUE"),
        ("--labels rack=a/b", "no label value"),
        ("--labels kubernetes.io/hostname=a", "own name"),
        ("--nodes 600 --nodes 600", "all pools together"),
        ("--nodes 5 --nodes=-1", "between 0"),
    ],
)
def test_a_mistake_is_named(flags, complaint):
    with pytest.raises((argparse.ArgumentError, SetupError), match=complaint):
        nodes(flags)
