"""The files that a docs page spells out, in code blocks marked with `title="name"`."""

import re
from collections import defaultdict

from tests.support.paths import ROOT

_BLOCK = re.compile(r'^```\w+ title="(.+?)"\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def files_in(page):
    blocks = defaultdict(list)
    for name, text in _BLOCK.findall((ROOT / "docs" / page).read_text()):
        blocks[name].append(text)
    return {name: "\n\n".join(texts) for name, texts in blocks.items()}
