"""Put measured rows into the full table, and from that make the manual's table and chart."""

import re
from pathlib import Path

PAGE, DOCS = Path(__file__).parent / "figures.md", Path(__file__).parents[1] / "docs"
HEADER = "| Work | Gramian | Compared with | Ratio | Target | Notes |\n|---|---|---|---|---|---|\n"
CHARTED = ["10,000,000 × 4", "4,000,000 × 16", "2,000,000 × 32", "500,000 × 100", "50,000 × 1,000"]
CHARTED += ["20,000 × 3,000"]
HEADLINES = {
    "4,000,000 × 16": "Least squares, 4M rows × 16",
    "500,000 × 100": "Least squares, 500,000 × 100",
    "50,000 × 1,000": "Least squares, 50,000 × 1,000",
    "Flights, ": "Least squares on flight delays, resampled to 3M rows",
    "1,000,000 × 10 and text factors": "1M rows with factors of 50 and 200 levels",
    "The same as Parquet": "A Parquet file of 2M rows",
    "The command, warm": "The command on a small file, whole process",
    "The command, empty cache": "The same, just after installing",
    "10,000,000 rows, worker + firm + year, `random`": "10M rows with three absorbed effects",
    "1M rows, 50,000 groups": "A mixed model, 1M rows in 50,000 groups",
    "AR(1), 1M × 5, arrays": "AR(1) noise, 1M rows",
    "Lasso, sparse 100,000 × 200,000, at": "The lasso, sparse 100,000 × 200,000",
    "Ridge, sparse 100,000 × 200,000, penalty 1 ": "Ridge on the same data",
    "10,000 groups": "A fit for each of 10,000 groups",
}
"""How a row of the full table starts, and what the manual calls it."""


def replace_group(group: str, rows: list[str], order: list[str]) -> None:
    """The table ends the page. The other groups' rows stay."""
    text, _, table = PAGE.read_text("utf-8").partition(HEADER)
    parts = re.split(r"^(?=\| \*\*)", table, flags=re.M)[1:]
    by_group = {re.search(r"`(\w+)`", part)[1]: part for part in parts} | {group: "".join(rows)}
    PAGE.write_text(text + HEADER + "".join(by_group.get(name, "") for name in order), "utf-8")


def cells_of(start: str) -> list[str]:
    lines = PAGE.read_text("utf-8").splitlines()
    return next(line for line in lines if line.startswith(f"| {start}")).split(" | ")


def write_headlines() -> None:
    rows = (" | ".join([name, *cells_of(start)[1:4]]) for start, name in HEADLINES.items())
    table, page = "".join(f"| {row} |\n" for row in rows), DOCS / "speed.md"
    text = re.sub(r"(?<=---\|\n)(\|.*\n)*", lambda _: table, page.read_text("utf-8"), count=1)
    page.write_text(text, "utf-8")


def draw_chart() -> None:
    from matplotlib.figure import Figure

    rows = [cells_of(f"{work} |") for work in CHARTED]
    figure = Figure((7.5, 2.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(CHARTED, [float(row[3].rstrip("×")) for row in rows], 0.65, color="#2a6f97")
    labels = [f"{row[3]}   {row[1]} against {row[2].rpartition(', ')[2]}" for row in rows]
    axes.bar_label(bars, labels, padding=5, fontsize=9, bbox={"color": "white", "pad": 1})
    axes.axvline(1, color="0.4", linestyle="--", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.65)
    axes.set(xlabel="Speed over that of the fastest peer", ylabel="Rows × predictors")
    axes.set_title("Least squares with standard errors", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110, metadata={"Software": None})
