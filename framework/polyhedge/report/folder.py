"""Writing a study's outputs. Each file appears whole or not at all, and the summary comes last."""

import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from polyhedge.files.writing import write_bytes, write_table
from polyhedge.harness.results import Results
from polyhedge.harness.store import Store
from polyhedge.harness.study import Case, Study
from polyhedge.harness.summary import Cell, play_shares
from polyhedge.report.curves import regret_figure
from polyhedge.report.graphs import can_draw, graph_figure
from polyhedge.report.page import report_page
from polyhedge.report.tables import MOST_DRAWINGS, MOST_FIGURES, MOST_VISITS


def write_folder(
    folder: Path, results: Results, study: Study, cells: Sequence[Sequence[Cell]], store: Store
) -> None:
    """`cells` has a row for each problem. The regret plots are entered in the summary."""
    write_table(results.table, folder / "summary.csv")
    write_table(results.curves, folder / "curves.parquet")
    write_table(results.runs, folder / "runs.parquet")
    (folder / "figures").mkdir(exist_ok=True)
    pictures: dict[str, dict[str, bytes]] = {}
    written: list[str] = []
    stems = _stems([case.name for case in study.problems[:MOST_FIGURES]])
    with matplotlib.style.context(["default", {"pdf.fonttype": 42}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables beside them have it
        for case, row, stem in zip(study.problems, cells, stems, strict=False):
            drawn = sum("graph" in kinds for kinds in pictures.values())
            figures = _figures(results, case, row, store)
            for kind, figure in islice(figures, None if drawn < MOST_DRAWINGS else 1):
                name = f"figures/{kind}-{stem}"
                pictures.setdefault(case.name, {})[kind] = _save(figure, folder / f"{name}.png")
                figure.set_layout_engine("none")  # laid out once is enough
                _save(figure, folder / f"{name}.pdf")
                written += [f"{name}.png", f"{name}.pdf"]
                results.summary["figures"].setdefault(case.name, f"{name}.png")
    for name in store.swap_figures(written):
        (folder / "figures" / Path(name).name).unlink(missing_ok=True)
    page = report_page(results, pictures, study.text)
    write_bytes(folder / "report.html", page.encode(errors="replace"))
    summary = json.dumps(results.summary, indent=1, allow_nan=False)
    write_bytes(folder / "summary.json", f"{summary}\n".encode())


def _figures(
    results: Results, case: Case, cells: Sequence[Cell], store: Store
) -> Iterator[tuple[str, Figure]]:
    ranked = sorted((c for c in cells if c.runs), key=lambda cell: cell.row["regret"]["mean"])
    if not ranked:
        return
    yield "regret", regret_figure(results, case.name)
    drawing = case.problem.decision_set.drawing()
    if drawing is not None and can_draw(drawing):
        best = np.zeros(len(drawing.tails))
        best[ranked[0].best] = 1.0
        visits = [(c.row["strategy"], play_shares(c, store, best)) for c in ranked[:MOST_VISITS]]
        yield "graph", graph_figure(drawing, best, visits)


def _save(figure: Figure, path: Path) -> bytes:
    buffer = io.BytesIO()
    undated = {"CreationDate": None} if path.suffix == ".pdf" else {}
    figure.savefig(buffer, format=path.suffix[1:], dpi=130, metadata=undated)
    write_bytes(path, buffer.getvalue())
    return buffer.getvalue()


def _stems(names: Sequence[str]) -> list[str]:
    """File names that are safe and distinct on any system."""
    stems: list[str] = []
    for name in names:
        stem = re.sub(r"\W+", "-", name.lower())[:50].strip("-") or "problem"
        options = (f"{stem}-{count}" if count > 1 else stem for count in range(1, len(names) + 1))
        stems.append(next(option for option in options if option not in stems))
    return stems
