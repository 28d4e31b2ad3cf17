"""Printing Markdown. Blank lines keep it apart from the comments around it."""

from collections.abc import Iterable, Sequence


def print_blocks(*blocks: str) -> None:
    print("", "\n\n".join(blocks), "", sep="\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)
