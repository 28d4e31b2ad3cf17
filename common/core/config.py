"""The settings that every algorithm has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from twinrl.backends.registry import BACKENDS, PRECISIONS
from twinrl.common.core.settings import checked, flag, playing, setting, setting_types
from twinrl.errors import UsageError

ENV_HELP = "environment: a Gymnasium id, module:Id-v0, or the module:name of a class or function"
#: The settings that Python may give as objects, of which a config holds only the names.
OBJECTS = ("env", "eval_env", "dataset", "wrapper", "network")
COLUMN_SETTINGS = (
    "obs_columns",
    "action_columns",
    "reward_column",
    "episode_column",
    "terminated_column",
    "truncated_column",
)
NEWEST_ENCODING = 2

C = TypeVar("C", bound="Config")


def _checkpoints(config: "Config", _: Any) -> str | None:
    return None if config.checkpoint_interval else "with --checkpoint-interval 0"


def _random_start(config: "Config", _: Any) -> str | None:
    has_one = hasattr(config, "epsilon") or hasattr(config, "update_start")
    return None if has_one else "here, since how much this policy explores is part of its weights"


@dataclass(frozen=True, kw_only=True)
class Config:
    """Every interval and duration counts environment steps, unless its name says otherwise."""

    env: str = setting("CartPole-v1", ENV_HELP)
    env_kwargs: dict[str, Any] | None = setting(
        None, "keyword arguments of the environment, as JSON"
    )
    wrapper: tuple[str, ...] | None = setting(
        None, "module:Class of a wrapper for each environment; repeat it, innermost first"
    )
    frame_stack: int = setting(
        1,
        "number of recent observations that the networks see",
        at_least=1,
        at_most=256,
        on_load="match",
    )
    eval_env: str | None = setting(None, "environment to evaluate in, if not --env")
    dataset: str | None = setting(
        None, "dataset to learn from: a Minari id or folder, or a CSV, Parquet, .npz or HDF5 file"
    )
    obs_columns: tuple[str, ...] | None = setting(
        None, "a table's columns of observations; * matches any letters", needs="dataset"
    )
    action_columns: tuple[str, ...] | None = setting(
        None, "a table's columns of actions", needs="dataset"
    )
    reward_column: str | None = setting(None, "a table's column of rewards", needs="dataset")
    episode_column: str | None = setting(
        None, "a table's column that tells its episodes apart", needs="dataset"
    )
    terminated_column: str | None = setting(
        None, "a table's column that marks the steps after which nothing follows", needs="dataset"
    )
    truncated_column: str | None = setting(
        None, "a table's column that marks where an episode was cut short", needs="dataset"
    )
    holdout: float = setting(
        0.0,
        "share of the dataset's episodes that judge an offline agent; 0.1 without an environment",
        at_least=0,
        at_most=0.5,
    )
    holdout_interval: int = setting(
        5_000, "updates between the metrics of --holdout", at_least=1, needs="holdout"
    )
    num_envs: int = setting(
        1, "number of copies of the environment", at_least=1, at_most=16_384, needs=playing
    )
    vectorize: bool = setting(
        False,
        "make the copies with gymnasium.make_vec, if the id has a vector implementation",
        needs=playing,
    )
    workers: int = setting(
        0, "number of worker processes for the environments", at_least=0, at_most=256, needs=playing
    )
    collectors: int = setting(
        0,
        "number of Ray actors that play, each with a copy of the policy",
        at_least=0,
        at_most=4096,
        needs=playing,
    )
    policy_lag: int = setting(
        0,
        "play in another process while learning, on weights this many rounds or rollouts old",
        at_least=0,
        at_most=64,
        needs=playing,
    )
    address: str | None = setting(
        None,
        "address of the Ray cluster for --collectors; by default one starts on this machine",
        needs=playing,
    )
    space_encoding: int = setting(
        NEWEST_ENCODING,
        "how spaces are encoded; loaded weights bring their own (docs/spaces.md)",
        at_least=1,
        at_most=NEWEST_ENCODING,
    )
    backend: str = setting("torch", "framework that runs the networks", choices=BACKENDS)
    preset: str | None = setting(
        None, "named set of defaults; unless given, it is chosen from the environment"
    )
    seed: int = setting(
        0, "random seed of the weights, the exploration and the environments", at_least=0
    )
    final_step: int = setting(10_000_000, "step at which training ends", at_least=0)
    episodes: int | None = setting(
        None, "stop early, after this many training episodes", at_least=1, needs=playing
    )
    stop_at_return: float | None = setting(
        None, "stop early, once an evaluation's mean return is at least this"
    )
    patience: int | None = setting(
        None, "stop early, after this many evaluations in a row without a new best", at_least=1
    )
    max_minutes: float | None = setting(
        None, "stop with a checkpoint after this many minutes; a resume gets as many again", above=0
    )
    evaluate_interval: int = setting(
        1_000_000, "steps between evaluations, with one more at the end; 0 for none", at_least=0
    )
    evaluate_episodes: int = setting(10, "episodes in an evaluation", at_least=1)
    evaluate_max_steps: int = setting(27_000, "step limit of each evaluation episode", at_least=1)
    save_interval: int = setting(
        1_000_000, "steps between numbered weight files; 0 for none", at_least=0
    )
    checkpoint_interval: int = setting(
        100_000, "steps between checkpoints; 0 for only the first and the last", at_least=0
    )
    checkpoint_minutes: float = setting(
        5.0, "most minutes between checkpoints", above=0, needs=_checkpoints
    )
    log_interval: int = setting(1_000, "steps between records of the metrics", at_least=1)
    track: str = setting(
        "none",
        "experiment tracker for the settings and metrics",
        choices=("none", "wandb", "mlflow"),
    )
    fine_tune: bool = setting(
        False,
        "skip the early random exploration, for use with --load",
        needs=[playing, _random_start],
    )
    gpu: bool = setting(False, "run the networks on a GPU")
    device: int = setting(0, "number of the GPU that --gpu uses", at_least=0)
    threads: int | None = setting(
        None,
        "CPU cores to use; by default all for images on torch, else one",
        at_least=1,
        at_most=1024,
    )
    precision: str = setting(
        "float32",
        "precision of large layers in updates; bf16 needs hardware that has it",
        choices=PRECISIONS,
    )
    compile: bool = setting(
        False, "compile updates and acting with torch's Inductor, which needs a C++ compiler"
    )
    render: bool = setting(False, "show training and its evaluations in a window")

    def __post_init__(self) -> None:
        for name in setting_types(type(self)):
            object.__setattr__(self, name, checked(type(self), name, getattr(self, name)))
        self.check()

    def check(self) -> None:
        """Raise `UsageError` for settings that do not fit together. Call `super().check()` too."""
        if self.device and not self.gpu:
            raise UsageError(f"--device {self.device} picks a GPU, so it needs --gpu")
        if self.address is not None and not self.collectors:
            raise UsageError("--address says where collectors run, so it needs --collectors")
        if self.address is not None and (not self.address or "://" in self.address):
            raise UsageError(f"--address must be HOST:PORT, auto or local, not {self.address!r}")
        for name in ("workers", "collectors", "policy_lag", "render"):
            if self.vectorize and getattr(self, name):
                raise UsageError(
                    f"{flag(name)} cannot be used with --vectorize; add --no-vectorize"
                )
        if self.collectors > self.num_envs:
            raise UsageError(
                f"--collectors {self.collectors} needs as many environments, but --num-envs is "
                f"{self.num_envs}"
            )
        for name in ("stop_at_return", "patience"):
            if getattr(self, name) is not None and not self.evaluate_interval:
                raise UsageError(f"{flag(name)} needs evaluations, but --evaluate-interval is 0")

    @property
    def collectors_flag(self) -> str | None:
        """The flag under which copies of the policy play in other processes, if there is one."""
        return "--collectors" if self.collectors else "--policy-lag" if self.policy_lag else None

    @property
    def intervals(self) -> tuple[int, ...]:
        """A round of the environments is cut short at each multiple of these. 0 is never."""
        return (
            self.final_step,
            self.log_interval,
            self.evaluate_interval,
            self.save_interval,
            self.checkpoint_interval,
        )

    @property
    def starts_at_random(self) -> bool:
        """Whether a run's first actions pay little heed to its weights."""
        return False

    def following(self: C, given: Mapping[str, Any]) -> C:
        """This config, with whatever else follows from the settings that the user has `given`."""
        return self

    def quick_start(self) -> dict[str, Any]:
        """Settings under which learning starts at once, for a parity check."""
        return {}
