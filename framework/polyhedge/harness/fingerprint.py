"""Digests of everything that determines a result: values, files' contents and code.

A digest may differ when the result would not, which only costs a recomputation. Whatever cannot
be looked into gets a digest that never matches.
"""

import enum
import hashlib
import secrets
import sys
import time
import types
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from polyhedge.files.input_files import InputFile
from polyhedge.harness import versions
from polyhedge.parameters import Component

_ATOMS = (types.NoneType, types.EllipsisType, bool, int, float, complex, str, bytes)


class Fingerprints:
    """Digests for one study; make it before the study is read. Each file is hashed once."""

    def __init__(self) -> None:
        self.inputs: dict[str, str] = {}
        """The SHA-256 of each input file met, by path."""
        self.plugins = {"polyhedge"}
        """The plugin packages met."""
        self.loose: set[str] = set()
        """The modules met that belong to no installed package."""
        self._began = time.time()
        self._origins: dict[str, str] = {}
        self._known: dict[int, tuple[object, str]] = {}
        self._tangled: dict[int, tuple[object, str]] = {}
        """Objects being visited, and those that lead back to one: good for this digest only."""
        self._tangles = 0

    @property
    def all_built_in(self) -> bool:
        """Whether all the code met so far came with polyhedge or its libraries."""
        owners = {versions.plugin_packages()[package][0] for package in self.plugins}
        return not self.loose and owners == {"polyhedge"}

    def of(self, value: object) -> str:
        try:
            return self._digest(value)
        except Exception:
            self.loose.add("__main__")
            return secrets.token_hex()
        finally:
            self._tangled.clear()

    def origin(self, module: str) -> str:
        """Identifies the code of the package that holds `module`."""
        package = module.partition(".")[0]
        if package not in self._origins:
            if package in versions.plugin_packages():
                self.plugins.add(package)
                found = versions.plugin_version(package)
                if versions.edited_while_loaded(package):
                    found += secrets.token_hex()
            elif versions.is_library(package):
                version = getattr(sys.modules.get(package), "__version__", None)
                standard = package in sys.stdlib_module_names
                found = "" if standard else str(version or versions.source_digest(package))
            else:
                found = versions.source_digest(package)
            self._origins[package] = found
        return f"{module} {self._origins[package]}"

    def _digest(self, value: Any) -> str:
        if type(value) in _ATOMS:
            return repr(value)
        if id(value) in self._tangled:
            self._tangles += 1
            return self._tangled[id(value)][1]
        if id(value) not in self._known:
            before = self._tangles
            self._tangled[id(value)] = (value, f"cycle at {getattr(value, '__qualname__', '')}")
            digest = hashlib.sha256(type(value).__qualname__.encode())
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                digest.update(f"{value.dtype}{value.shape}".encode())
                digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
                if isinstance(value, np.ma.MaskedArray):
                    digest.update(np.ma.getmaskarray(value).tobytes())
            else:
                for part in self._parts(value):
                    digest.update(self._digest(part).encode(errors="backslashreplace") + b"\0")
            self._tangled[id(value)] = (value, digest.hexdigest())
            if self._tangles > before:
                return digest.hexdigest()
            self._known[id(value)] = self._tangled.pop(id(value))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterator[object]:
        if type(value) in (tuple, list):
            yield from value
        elif type(value) in (set, frozenset):
            yield from sorted(map(self._digest, value))
        elif type(value) in (dict, types.MappingProxyType):
            yield from (part for pair in value.items() for part in pair)
        elif isinstance(value, InputFile):
            if value.inline is not None or str(value.path) not in self.inputs:
                self.inputs[str(value.path)] = value.digest()
            yield from (value.path.name, self.inputs[str(value.path)])
            if value.inline is None and self._began < value.path.stat().st_mtime <= time.time():
                yield secrets.token_hex()  # it may have changed since the study read it
        elif isinstance(value, types.ModuleType):
            yield self.origin(value.__name__)
        elif isinstance(value, type | types.FunctionType):
            yield from self._code(value)
        elif isinstance(value, types.CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, enum.Enum):
            yield from (type(value), value.name)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, cached_property):
            yield value.func
        elif callable(value) and hasattr(value, "__wrapped__"):  # static, cached or compiled
            yield value.__wrapped__
        elif isinstance(value, Component) or attrs.has(type(value)):
            yield from (type(value), _state(value))
        elif hasattr(value, "to_config"):
            yield from (type(value), value.to_config())
        elif isinstance(value, np.ufunc):
            yield value.__name__
        else:
            reduced = value.__reduce_ex__(4)
            for part in [reduced] if isinstance(reduced, str) else reduced:
                yield list(part) if isinstance(part, Iterator) else part

    def _code(self, value: type | types.FunctionType) -> Iterator[object]:
        """Installed code goes by name. A script's own goes by all that it holds and refers to."""
        module = value.__module__ or "builtins"
        package = module.partition(".")[0]
        yield from (value.__qualname__, self.origin(module))
        installed = package in versions.plugin_packages() or versions.is_library(package)
        is_component = isinstance(value, type) and issubclass(value, Component)
        if is_component and versions.is_library(package):  # reinstalled, it may keep its version
            installed = False
            yield versions.source_digest(package)
        if installed and "<locals>" not in value.__qualname__:
            return
        if not installed:
            self.loose.add(module)
        if isinstance(value, type):
            yield value.__bases__
            yield {name: item for name, item in vars(value).items() if _matters(name, item)}
            return
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield [cell.cell_contents for cell in value.__closure__ or ()]
        if not installed:
            names = sorted(set(_names(value.__code__)) & value.__globals__.keys())
            yield {name: value.__globals__[name] for name in names}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _matters(name: str, item: object) -> bool:
    """Whether a class attribute was written by the class's author, and not by Python or attrs."""
    if isinstance(item, types.FunctionType):
        generated = item.__code__.co_filename.startswith("<attrs")
        return not generated and not (item.__module__ or "").startswith("attr.")
    bookkeeping = name == "_abc_impl" or (name.startswith("__") and name.endswith("__"))
    return not bookkeeping and not isinstance(item, types.MemberDescriptorType)


def _state(value: object) -> Mapping[str, object]:
    """An object's attributes, less what it has merely cached."""
    cls: type = type(value)
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    state = dict(getattr(value, "__dict__", {})) | {f.name: getattr(value, f.name) for f in fields}
    derived = {f.name for f in fields if not f.init}
    return {
        name: item
        for name, item in state.items()
        if name not in derived and not isinstance(getattr(cls, name, None), cached_property)
    }
