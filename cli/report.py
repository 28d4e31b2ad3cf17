"""Write a page, and Markdown and CSV tables, for a sweep or any folder of runs."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.common.commands.arguments import Parser
from twinrl.common.reports import formats, results
from twinrl.common.reports.pictures import make_pictures
from twinrl.common.reports.tables import make_tables, runs_table
from twinrl.common.runs.files import write_atomically


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="twinrl report", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="searched for runs at any depth")
    parser.add_argument("--output", type=Path, metavar="DIR", help="for the files (DIR/report)")
    args = parser.parse_args(argv)
    runs, searches = results.read_runs(args.folder)
    groups = results.group(runs)
    tables = make_tables(runs, groups, searches)
    shown = [table for table in tables if table.rows]
    files = {
        "report.html": formats.as_html(args.folder.resolve().name, shown, make_pictures(groups)),
        "report.md": formats.as_markdown(shown),
        **{f"{table.name}.csv": formats.as_csv(table) for table in (*shown, runs_table(runs))},
    }
    output = args.output or args.folder / "report"
    output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_atomically(output / name, text.encode(errors="replace"))
    # An earlier report's list of unfinished runs must not outlive them.
    for table in tables:
        if not table.rows:
            (output / f"{table.name}.csv").unlink(missing_ok=True)
    print(f"{files['report.md']}\nwrote {', '.join(files)} in {output}")
