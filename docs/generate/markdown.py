"""Printing Markdown. Blank lines keep it apart from the comments around it."""

from collections.abc import Iterable, Sequence


def print_paragraph(text: str) -> None:
    print(f"\n{text}\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print_paragraph("\n".join(f"| {' | '.join(cells)} |" for cells in lines))


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)
