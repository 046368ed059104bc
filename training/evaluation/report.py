"""The files that `pgssd evaluate` writes."""

from collections.abc import Sequence
from pathlib import Path

from pgssd.training.evaluation.comparison import Contender
from pgssd.training.evaluation.plots import plot_agreement, plot_liver
from pgssd.training.evaluation.tables import Raw, markdown, summarise


def write_report(raw: Raw, methods: Sequence[Contender], folder: Path) -> str:
    """Write the tables, the plots and the raw measurements, and return the tables' text."""
    (folder / "measurements").mkdir()
    for name, table in raw.items():
        table.to_csv(folder / "measurements" / f"{name}.csv", index=False)
    sections = [f"## {title}\n\n{markdown(table)}" for title, table in summarise(raw, methods).items()]
    text = "\n".join(["# Comparison of denoisers\n\nAll data are simulated.\n", *sections])
    (folder / "tables.md").write_text(text, encoding="utf-8")
    plot_liver(raw["liver"].query("role == 'main'"), folder)
    plot_agreement(raw["lesions"].query("role == 'main' and draw == 1"), folder)
    return text
