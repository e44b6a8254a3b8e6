"""Where the repository is, and upstream's example manifests, which are not part of it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UPSTREAM = ROOT.parent / "shared" / "rbg-examples"

needs_upstream = pytest.mark.skipif(not UPSTREAM.is_dir(), reason="no copy of upstream's example manifests")
