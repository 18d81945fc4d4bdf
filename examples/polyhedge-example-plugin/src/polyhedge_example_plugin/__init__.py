"""Registers the package's kinds. Each class is imported when it is first used."""

from polyhedge import hookimpl


@hookimpl
def polyhedge_decision_sets():
    return {"windows": "polyhedge_example_plugin.windows:Windows"}


@hookimpl
def polyhedge_strategies():
    return {"epsilon_greedy": "polyhedge_example_plugin.epsilon_greedy:EpsilonGreedy"}


@hookimpl
def polyhedge_feedback():
    return {"lossy": "polyhedge_example_plugin.lossy:Lossy"}


@hookimpl
def polyhedge_losses():
    return {"daily_load": "polyhedge_example_plugin.daily_load:DailyLoad"}
