"""Makes an argparse program of an agent class: its flags come from its config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrl.common.agents.agent import Agent
from twinrl.common.commands.arguments import command
from twinrl.common.commands.flags import settings_listing, settings_parser
from twinrl.common.runs.folder import claim_default_folder
from twinrl.common.runs.trackers import require_tracker
from twinrl.common.training.progress import showing_logs


def main(algorithm: type[Agent[Any]], argv: Sequence[str] | None = None) -> None:
    """Train the class `algorithm` with the flags in `argv`, or else those of the command line."""
    summary = (algorithm.__doc__ or "").partition("\n\n")[0]
    parser = settings_parser(algorithm, f"twinrl {algorithm.name}", summary, makes_a_run=True)
    settings = vars(parser.parse_args(argv))
    logdir, load, is_dry = map(settings.pop, ("logdir", "load", "dry_run"))
    with command(parser.prog), algorithm(**settings) as agent:
        require_tracker(agent.config.track)
        if "lr_duration" in settings:
            agent.config.require_learning()
        with showing_logs(quiet=False):
            if load is not None:
                agent.load(Path(load).expanduser())
            if is_dry:
                print(settings_listing(agent))
                return
            # A window that cannot open, or a bad dataset, must fail before a folder is claimed.
            agent.prepare()
        path = Path(logdir).expanduser() if logdir else claim_default_folder(algorithm.name)
        agent.keeps_history = False
        agent.train(logdir=path)
