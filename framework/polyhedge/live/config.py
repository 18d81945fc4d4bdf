"""Reading a learner's config, which may be the study in which it was tried out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polyhedge.config.context import Context
from polyhedge.errors import ConfigError, InputError, listing, suggestion
from polyhedge.files.toml import read_toml
from polyhedge.live.learner import Learner

_SIMULATION_ONLY = {"runs", "horizon", "problem", "name", "losses", "delay", "measures"}


def learner_from_file(path: Path, problem: str | None, strategy: str | None) -> Learner:
    """A new learner. `problem` and `strategy` pick from a study's; `strategy` may be any kind."""
    config = dict(read_toml(path))
    listed = config.get("strategy")
    if "problem" in config:
        config |= _picked("problem", config["problem"], problem)
        config = {key: value for key, value in config.items() if key not in _SIMULATION_ONLY}
    elif problem is not None:
        raise InputError(f"--problem was given, but {path} has no [[problem]]")
    if isinstance(listed, list) and (strategy is None or strategy in map(_name, listed)):
        chosen = _picked("strategy", listed, strategy)
        config["strategy"] = {key: value for key, value in chosen.items() if key != "name"}
    elif strategy is not None:
        config["strategy"] = strategy
    return Learner.from_config(config, Context(path.parent))


def _name(table: object) -> object:
    return table.get("name", table.get("kind")) if isinstance(table, Mapping) else table


def _picked(key: str, tables: Any, name: str | None) -> Mapping[str, Any]:
    tables = tables if isinstance(tables, list) else [tables]
    names = [_name(table) for table in tables]
    if name is None and len(tables) != 1:
        raise InputError(
            f"the config has {len(tables)} to choose from; add --{key} with one of {listing(names)}"
        )
    if name is not None and name not in names:
        raise ConfigError([(key, f"none is named {name!r}; {suggestion(name, names)}")])
    table = tables[0 if name is None else names.index(name)]
    return table if isinstance(table, Mapping) else {"kind": table}
