"""Strategy state as bytes and back: compressed JSON, with arrays bit for bit and no pickle."""

import base64
import copy
import json
import zlib
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from polyhedge.errors import PluginError


def frozen(state: Any) -> Any:
    """A JSON tree of arrays, numbers, text, sequences, mappings and attrs records."""
    if isinstance(state, np.ndarray) and state.dtype.kind in "biuf":
        content = base64.b64encode(state.tobytes()).decode()
        return {"array": content, "dtype": state.dtype.str, "shape": state.shape}
    if isinstance(state, np.generic):
        return state.item()
    if state is None or isinstance(state, bool | int | float | str):
        return state
    if isinstance(state, tuple | list):
        return [frozen(item) for item in state]
    if isinstance(state, Mapping):
        if odd := [key for key in state if not isinstance(key, str)]:
            raise PluginError(f"a strategy's state has the key {odd[0]!r}; only text can be saved")
        return {"fields": {key: frozen(item) for key, item in state.items()}}
    if attrs.has(type(state)):
        return frozen(attrs.asdict(state, recurse=False))
    raise PluginError(f"a strategy's state holds a {type(state).__name__}, which cannot be saved")


def thawed(tree: Any, like: Any = None) -> Any:
    """The inverse of `frozen`. Records take their classes from `like`, a fresh state."""
    if isinstance(tree, list):
        models = like if isinstance(like, tuple | list) else ()
        items = [thawed(x, models[i] if i < len(models) else None) for i, x in enumerate(tree)]
        return tuple(items) if isinstance(like, tuple) else items
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        flat = np.frombuffer(base64.b64decode(tree["array"]), np.dtype(tree["dtype"]))
        return flat.reshape(tree["shape"]).astype(flat.dtype.newbyteorder("="))
    fields = tree["fields"]
    if not attrs.has(type(like)):
        return {key: thawed(item, (like or {}).get(key)) for key, item in fields.items()}
    names = [field.name for field in attrs.fields(type(like))]
    if set(names) != set(fields):
        raise PluginError(
            f"the saved state has the fields {sorted(fields)}, but the installed strategy has "
            f"{sorted(names)}; install the version of its plugin that saved it"
        )
    record = copy.copy(like)
    for name in names:
        object.__setattr__(record, name, thawed(fields[name], getattr(like, name)))
    return record


def packed(tree: Any) -> bytes:
    """Compressed, which also gives it a checksum."""
    return zlib.compress(json.dumps(tree).encode(), 1)


def unpacked(content: bytes) -> Any:
    return json.loads(zlib.decompress(content))
