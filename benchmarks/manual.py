"""Put measured rows into the manual's table, and draw the README's chart from it."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
HEADER = "| Work | Gramian | Compared with | Ratio | Target | Notes |\n|---|---|---|---|---|---|\n"
CHARTED = ["10,000,000 × 4", "4,000,000 × 16", "2,000,000 × 32", "500,000 × 100", "50,000 × 1,000"]
CHARTED += ["20,000 × 3,000"]


def replace_group(group: str, rows: list[str], order: list[str]) -> None:
    """The table ends the page. The other groups' rows stay."""
    text, _, table = PAGE.read_text("utf-8").partition(HEADER)
    parts = re.split(r"^(?=\| \*\*)", table, flags=re.M)[1:]
    by_group = {re.search(r"`(\w+)`", part)[1]: part for part in parts} | {group: "".join(rows)}
    PAGE.write_text(text + HEADER + "".join(by_group.get(name, "") for name in order), "utf-8")


def draw_chart() -> None:
    from matplotlib.figure import Figure

    lines = PAGE.read_text("utf-8").splitlines()
    rows = [next(x for x in lines if x.startswith(f"| {w} |")).split(" | ") for w in CHARTED]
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
    figure.savefig(PAGE.parent / "images" / "speed.png", dpi=110, metadata={"Software": None})
