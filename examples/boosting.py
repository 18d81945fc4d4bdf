"""Boost decision stumps, beside scikit-learn's AdaBoost on the same folds.

    python examples/boosting.py [--rounds 100] [--repeats 1]

With POLYHEDGE_DATA set (docs/data.md) it classifies the Ionosphere radar returns, and without it a
simulated sample of the same size. It needs the extra polyhedge[sklearn].
"""

import argparse
import os
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

from polyhedge_plugins.applications import BoostingClassifier


def sample():
    if folder := os.environ.get("POLYHEDGE_DATA"):
        table = pd.read_csv(Path(folder, "boosting/ionosphere.csv"), header=None)
        return "Ionosphere", table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy(str)
    return "Simulated", *make_classification(351, 10, n_informative=5, random_state=0)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args(arguments)
    name, features, labels = sample()

    training = pd.DataFrame(columns=["training error", "bound"]).rename_axis(columns="rounds")
    for rounds in (1, 10, 30, 100, 300):
        model = BoostingClassifier(n_estimators=rounds).fit(features, labels)
        training.loc[rounds] = 1 - model.score(features, labels), model.training_error_bound_
    print(f"{name}, {len(labels)} examples\n{training.to_string(float_format='%.4f')}\n")

    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=options.repeats, random_state=0)
    print(f"Held-out accuracy of {options.rounds} stumps, over {folds.get_n_splits()} folds")
    accuracy = {}
    for kind in (BoostingClassifier, AdaBoostClassifier):
        model = kind(n_estimators=options.rounds, random_state=0)
        accuracy[kind.__name__] = cross_val_score(model, features, labels, cv=folds).mean()
        print(f"{kind.__name__:19} {accuracy[kind.__name__]:.1%}")
    return training, accuracy


if __name__ == "__main__":
    main()
