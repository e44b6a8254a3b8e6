"""`understudy crds | kubectl apply -f -`"""

import argparse
import sys

import yaml

from controllers.api.crds import definitions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "To install or upgrade them: understudy crds | kubectl apply --server-side -f -"


def run(args: argparse.Namespace) -> int:
    yaml.safe_dump_all(definitions(), sys.stdout, sort_keys=False, explicit_start=True)
    return 0
