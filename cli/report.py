"""Write a page, and Markdown and CSV tables, for a sweep or any folder of runs."""

from collections.abc import Sequence
from pathlib import Path

from twinrl.common.commands.arguments import Parser
from twinrl.common.core.writing import write_atomically
from twinrl.common.reports import formats, results
from twinrl.common.reports.pictures import make_pictures
from twinrl.common.reports.tables import make_tables, runs_table
from twinrl.errors import UsageError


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
    # An earlier report's list of unfinished runs must not outlive them.
    outdated = [output / f"{table.name}.csv" for table in tables if not table.rows]
    for path in (output / name for name in files):
        if path.exists() and not formats.is_from_a_report(path):
            raise UsageError(f"{path} is not from an earlier report; choose another --output")
    output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_atomically(output / name, text.encode(errors="replace"))
    for path in filter(formats.is_from_a_report, outdated):
        path.unlink()
    print(f"{files['report.md']}\nwrote {', '.join(files)} in {output}")
