"""The example configs, cut down to a moment's work."""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
CONFIGS = sorted([*EXAMPLES.glob("*.toml"), *EXAMPLES.glob("classics/*.toml")])
"""The example plugin's study is not among them, as it needs that plugin installed."""
SHORT_HORIZON = 40


def needs_data(config):
    return "$POLYHEDGE_DATA" in config.read_text(encoding="utf-8")


def copy_shortened(folder):
    """Copy examples/ into `folder`, with every study cut to two short runs."""
    shutil.copytree(EXAMPLES, folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    for config in CONFIGS:
        text = config.read_text(encoding="utf-8")
        if "[[problem]]" in text:
            text = re.sub(r"(?m)^(horizon|runs) *=.*", "", text)
            short = f"horizon = {SHORT_HORIZON}\nruns = 2\n{text}"
            (folder / config.relative_to(ROOT)).write_text(short, encoding="utf-8")
