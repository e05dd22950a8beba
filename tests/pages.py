"""The code blocks of the manual, so that tests run what readers copy."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.DOTALL | re.MULTILINE)
