"""`understudy crds`"""

import argparse
import sys

import yaml

from understudy.controllers.api.crds import INSTALL_COMMAND, definitions


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"To install or upgrade them: {INSTALL_COMMAND}"


def run(args: argparse.Namespace) -> int:
    yaml.safe_dump_all(definitions(), sys.stdout, sort_keys=False, explicit_start=True)
    # kubectl's own message names only the fields, and suggests forcing them.
    print("note: on a cluster with sgl-project/rbg, run `understudy adopt` instead.", file=sys.stderr)
    return 0
