"""An algorithm's rows of the score tables in scores.md, which is where they are edited."""

from collections.abc import Iterator
from pathlib import Path

from generate.markdown import print_blocks, table

SCORES = Path(__file__).parents[1] / "scores.md"
COLUMNS = ["Algorithm", "Environment", "Steps", "Score", "Published"]


def scores(name: str) -> None:
    rows = [row for row in _score_rows() if row["Algorithm"].split("`")[1].split()[0] == name]
    if not rows:
        print_blocks("It passes the tests of every algorithm, but no score has been measured.")
        return
    print_blocks(
        "A score is the median over seeds, with each seed in brackets. "
        "[Scores](../scores.md) has the method, and the sources of the published scores.",
        table(COLUMNS, [[row.get(column, "") for column in COLUMNS] for row in rows]),
    )


def _score_rows() -> Iterator[dict[str, str]]:
    for block in SCORES.read_text(encoding="utf-8").split("\n\n"):
        header, *lines = (_cells(line) for line in block.strip().splitlines())
        if header[:4] == COLUMNS[:4]:
            yield from (dict(zip(header, cells, strict=True)) for cells in lines[1:])


def _cells(line: str) -> list[str]:
    """Links to the page's own headings must reach them from an algorithm's page."""
    return [cell.strip().replace("](#", "](../scores.md#") for cell in line.split("|")[1:-1]]
