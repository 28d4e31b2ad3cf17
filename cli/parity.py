"""Feed both backends the same real batches and compare them. Exits with 1 where they differ."""

import sys
from collections.abc import Sequence

from twinrl.backends import get_backend
from twinrl.backends.availability import require_nnabla
from twinrl.backends.lockstep import TOLERANCE
from twinrl.backends.registry import BACKENDS
from twinrl.cli.algorithm_argument import split_algorithm
from twinrl.common.commands.arguments import count
from twinrl.common.commands.parity import compare_steps, free_run
from twinrl.errors import UsageError


def main(argv: Sequence[str]) -> None:
    algorithm, parser, flags = split_algorithm("parity", __doc__, argv)
    parser.add_argument("--updates", type=count, default=10, metavar="N", help="to compare [10]")
    parser.add_argument(
        "--free-updates", type=count, default=100, metavar="N", help="in the free run [100]"
    )
    settings = vars(parser.parse_args(flags))
    updates, free_updates = settings.pop("updates"), settings.pop("free_updates")
    if min(updates, free_updates) < 1:
        raise UsageError("--updates and --free-updates must be at least 1")
    config, _ = algorithm.resolve(settings)
    if config.precision != "float32":
        raise UsageError(
            f"parity compares float32 alone: nnabla has no --precision {config.precision}, "
            "whose rounding is far outside the tolerance"
        )
    if config.collectors:
        raise UsageError("parity compares the backends in one process, so it takes no --collectors")
    gpu = config.device if config.gpu else None
    if config.compile:
        names = ["compiled torch", "plain torch"]
        first = get_backend(config.backend, gpu, config.threads, compile=True)
        second = get_backend(config.backend, gpu, config.threads)
    else:
        require_nnabla("parity compares torch with nnabla, so it")
        names = list(BACKENDS)
        first, second = (get_backend(name, gpu, config.threads) for name in BACKENDS)

    comparison = compare_steps(algorithm, settings, (first, second), updates)
    print(
        f"{algorithm.name} on {config.env}: {' against '.join(names)}\n\n"
        f"Largest difference over {comparison.updates} updates, each from a common state, "
        f"relative to the tensor's norm:\n\n{comparison.table()}\n"
    )
    if comparison.set_aside:
        print(
            f"Set aside: {comparison.set_aside} more, in which rounding crossed a kink, such as a "
            "ReLU's, or was magnified by Adam.\n"
        )
    print("Free run of one seed on each backend:\n\nupdates  weight drift  same trajectory")
    for done, drift, same in free_run(algorithm, settings, (first, second), free_updates):
        print(f"{done:>7}  {drift:>12.1e}  {'yes' if same else 'no':>15}")
    if comparison.failures:
        print(f"\nFAILED: beyond {TOLERANCE:.0e}: {', '.join(comparison.failures)}")
        sys.exit(1)
    print(f"\nPASSED: the backends agree within {TOLERANCE:.0e}.")
