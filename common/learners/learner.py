"""Compiles a plan, runs it and logs it. A subclass has the memory, and says when to learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from twinrl.backends import Spec, Tensor, Update
from twinrl.backends.tensor import Array
from twinrl.common.builder import Builder
from twinrl.common.core.protocols import Metrics
from twinrl.common.core.steps import Steps
from twinrl.common.learners.diagnostics import Diagnostics
from twinrl.common.learners.plan import Batch, Follow, Host, OnSteps, Plan, Preparer, Train
from twinrl.common.memory.returns import RewardScaler
from twinrl.errors import ShapeError, UsageError


class Learner(ABC):
    """A memory, preparers and a plan. The trainer gives it steps, and tells it when to learn.

    Attributes:
        memory: Where it keeps the steps.
        updates: The `Update` of each `Train`, by name.
    """

    #: What it divides rewards by, if by anything.
    reward_scaler: RewardScaler | None = None
    memory: Any

    def __init__(
        self,
        builder: Builder,
        plan: Plan,
        preparers: Sequence[Preparer],
        extras: Mapping[str, Spec],
    ) -> None:
        for item in plan:
            if not isinstance(item, Train | Follow | Host | OnSteps):
                raise UsageError(f"a plan holds Train, Follow, Host and OnSteps, not {item!r}")
        self.builder, self.config, self.clock = builder, builder.config, builder.clock
        self._preparers, self._log = preparers, builder.log
        self._on_steps = [x.function for x in plan if isinstance(x, OnSteps)]
        #: The further columns of the steps that it stores.
        self.extras = dict(extras)
        for item in plan:
            self.extras |= item.extras if isinstance(item, OnSteps) else {}
        self._expected_extras = {*self.extras, *(["state"] if builder.recurrence else [])}
        #: What is done after so many environment steps.
        self._timed = [
            (x.every_steps, x.function)
            for x in plan
            if isinstance(x, Follow | Host) and x.every_steps
        ]

    # What the trainer calls.

    @abstractmethod
    def steps_until_update(self) -> int: ...

    def steps_until_due(self) -> int:
        """How many steps `add` may be given before `learn` must be called."""
        steps = self.steps_until_update()
        for interval, _ in self._timed:
            steps = min(steps, interval - self.clock.step % interval)
        return steps

    def add(self, steps: Steps) -> None:
        """Store steps, which the clock counts already."""
        for change in self._on_steps:
            if not isinstance(steps := change(steps), Steps):
                raise UsageError(f"the function of an OnSteps must return the steps, not {steps!r}")
        if steps.extras.keys() != self._expected_extras:
            raise UsageError(
                f"the steps have the extras {sorted(steps.extras)}, but the policy and the plan of "
                f"{self.builder.name} declare {sorted(self._expected_extras)}"
            )
        self.memory.add(steps)

    def learn(self) -> None:
        """Do whatever is due at this step."""
        self.make_updates()
        for interval, function in self._timed:
            if self.clock.step % interval == 0:
                function()

    @abstractmethod
    def make_updates(self) -> None:
        """Call `run_plan` on each batch that is due."""

    @abstractmethod
    def describe(self) -> list[str]:
        """What a user should know as training starts."""

    # What a subclass calls.

    def compile_plan(
        self, plan: Plan, specs: Mapping[str, Spec], batch_size: int, rng: np.random.Generator
    ) -> None:
        """`specs` are those of one sample, and `rng` draws the losses' noise."""
        for preparer in self._preparers:
            specs = {**specs, **getattr(preparer, "extras", {})}
        self.inputs = {name: spec.batched(batch_size) for name, spec in specs.items()}
        self._batch_size, self._rng = batch_size, rng
        trains = [x for x in plan if isinstance(x, Train)]
        main = _main_of(trains)
        self._prefixes = {x.name: "" if x is main else f"{x.name}_" for x in trains}
        names = [x + name for x in self._prefixes.values() for name in ("loss", "gradient_norm")]
        self.diagnostics = Diagnostics(names, self.builder.refuse)
        self.updates: dict[str, Update] = {}
        #: In order, how often each thing is done, and the name of its update or else its function.
        self._each_batch: list[tuple[int, str | Callable[[], object]]] = []
        waiting = [
            x for x in plan if not isinstance(x, OnSteps) and not getattr(x, "every_steps", 0)
        ]
        while waiting:
            item = waiting.pop(0)
            if isinstance(item, Train):
                # Under --compile, targets that move with an update move within it.
                can_join = waiting and self.builder.backend.compiles and not item.start
                after = waiting[0] if can_join else None
                follow = after if isinstance(after, Follow) and after.every == item.every else None
                waiting = waiting[1:] if follow else waiting
                self.updates[item.name] = self._compile(item, follow or Follow([], []))
            self._each_batch.append(
                (item.every, item.name if isinstance(item, Train) else item.function)
            )
        #: The main one.
        self.update = self.updates[main.name]
        self._trains = {x.name: x for x in trains}
        self._measured: dict[str, list[list[Array]]] = {}
        self._refuse_untrained_networks()

    def _compile(self, train: Train, follow: Follow) -> Update:
        def step(**columns: Tensor) -> dict[str, Any]:
            return self.diagnostics.watch(
                lambda: self._outputs(train.loss(Batch(**columns)), columns.get("weight")),
                f"{self._prefixes[train.name]}loss",
            )

        config, targets = self.config, list(zip(follow.targets, follow.sources, strict=True))
        update = Update(
            step,
            self.inputs,
            train.networks,
            config.make_optimizer(),
            config.clipping(),
            self._rng,
            targets=targets,
            tau=follow.tau,
            weight_decay=config.weight_decay,
        )
        return self.builder.keep(
            "update" if train.name == "update" else f"{train.name} update", update
        )

    def _outputs(self, result: Any, weight: Tensor | None) -> Mapping[str, Tensor]:
        """The scalar that is minimised, any new priorities, and any scalars to log."""
        if isinstance(result, Mapping):
            return result
        if not isinstance(result, Tensor | tuple):
            raise UsageError(f"a loss must return a tensor, a Loss or a dict, not {result!r}")
        if isinstance(result, Tensor):
            return {"loss": result.mean()}
        value, priority = result
        is_prioritized = getattr(self.config, "prioritized", False)
        require_per_sample(self.builder, "Loss.value", value, self._batch_size, is_prioritized)
        if is_prioritized or priority is not None:
            require_per_sample(
                self.builder, "Loss.priority", priority, self._batch_size, is_prioritized
            )
        if not is_prioritized:
            return {"loss": value.mean()}
        return {"loss": (value * weight).mean(), "priority": priority}

    def _refuse_untrained_networks(self) -> None:
        builder, updates = self.builder, self.builder.parts.of_type(Update)
        reached = {node for x in updates for node in x.graph.reached_by_gradient("loss")}
        untrained = reached - {parameter for x in updates for parameter in x.trained}
        for network in builder.networks:
            own = (p for p in network.parameters.values() if p.trainable)
            if network not in builder.frozen and not untrained.isdisjoint(own):
                problem = (
                    f"a loss of {builder.name} uses the network {network.name!r}, which no update "
                    "trains. Return it from add_networks, name it in a Train, or give make_network "
                    "frozen=True if it is to stay as it is"
                )
                builder.refuse(UsageError(problem))

    def prepare(self, batch: dict[str, Array], preparers: Sequence[Preparer]) -> None:
        """Apply them to `batch`, in place."""
        for preparer in preparers:
            changes = preparer(batch)
            if not isinstance(changes, Mapping):
                raise UsageError(f"a preparer must return a dict of arrays, not {changes!r}")
            if unknown := changes.keys() - self.inputs.keys():
                raise UsageError(
                    f"a preparer gave the column {min(unknown)!r}, which batches do not have. Give "
                    "the preparer an attribute extras, with a Spec for a row of each new column"
                )
            batch.update(changes)

    def run_plan(self, batch: Mapping[str, Array], lr: float, is_measured: bool = True) -> Metrics:
        """Learn from one batch, and return the scalars that were logged.

        If it `is_measured`, the next `log_summaries` counts it.
        """
        number, metrics = self.update.count + 1, {}
        for every, item in self._each_batch:
            if number % every:
                continue
            if not isinstance(item, str):
                item()
                continue
            train, step = self._trains[item], self.clock.step
            if step < train.start:
                continue
            own_lr = lr * train.lr_scale(step) if train.lr_scale else lr
            update, prefix = self.updates[item], self._prefixes[item]
            outputs = update({name: batch[name] for name in update.reads}, own_lr)
            self.clock.updates = self.update.count
            if "priority" in outputs:
                self.reprioritise(outputs.pop("priority"))
            metrics[f"{prefix}loss"] = float(outputs.pop("loss"))
            metrics[f"{prefix}gradient_norm"] = update.gradient_norm
            if outputs:
                metrics |= self.diagnostics.finite(outputs)
            if (is_measured or self.diagnostics.has_own) and update.summaries.latest:
                self._measured.setdefault(item, []).append(update.summaries.latest)
        self._log(metrics)
        return metrics

    def reprioritise(self, errors: Array) -> None:
        """Given the priorities that a loss has found for the current batch."""
        raise UsageError(
            f"a loss of {self.builder.name} returns a priority, but nothing is replayed"
        )

    def log_summaries(self) -> None:
        """All at once, since NumPy takes hardly longer for many batches than for one."""
        while self._measured:
            name, steps = self._measured.popitem()
            self._log(self.diagnostics.finite(self.updates[name].summaries.reduce(steps)))


def _main_of(trains: Sequence[Train]) -> Train:
    names = [x.name for x in trains]
    if not names or len(set(names)) < len(names):
        raise UsageError(
            f"a plan needs at least one Train, each with a name of its own, not {names}"
        )
    main = next((x for x in trains if x.name in ("update", "critic")), trains[0])
    if main.every != 1 or main.start:
        raise UsageError(
            f"the main Train, {main.name!r}, counts the batches, so it takes no every or start"
        )
    return main


def require_per_sample(
    builder: Builder, what: str, found: Any, batch_size: int, exactly: bool = True
) -> None:
    """A scalar would broadcast, and give the whole batch one weight, priority or target.

    Unless `exactly`, a sample may have several values.
    """
    shape = getattr(found, "shape", ())
    if (shape if exactly else shape[:1]) != (batch_size,):
        wanted = f"one value for each sample, of shape ({batch_size},)"
        builder.refuse(ShapeError(f"{what} must have {wanted}, not {found!r}"))
