"""Packages that look installed to this process, for the length of a test."""

import sys
from contextlib import contextmanager

import pytest

from polyhedge.catalogue import default_catalogue


@contextmanager
def installed(folder, packages, source=None):
    """`packages` gives each distribution's entry points. Their modules are in `source`."""
    for name, points in packages.items():
        record = folder / f"{name.replace('-', '_')}-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        lines = [f"{key} = {module}" for key, module in points.items()]
        (record / "entry_points.txt").write_text("\n".join(["[polyhedge]", *lines]))
    modules = {module for points in packages.values() for module in points.values()}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.syspath_prepend(source or folder)
        default_catalogue.cache_clear()
        try:
            yield
        finally:
            default_catalogue.cache_clear()
            for name in [name for name in sys.modules if name.partition(".")[0] in modules]:
                del sys.modules[name]
