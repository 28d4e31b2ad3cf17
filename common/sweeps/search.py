"""One search: says which runs to start and to stop, and keeps its record. It knows no Ray."""

from collections import Counter, deque
from pathlib import Path
from statistics import fmean, median
from typing import Any

from twinrl.common.core.extras import require_extra
from twinrl.common.core.values import figure
from twinrl.common.runs import folder
from twinrl.common.runs.files import write_versioned_json
from twinrl.common.runs.metrics import Curve, read_curve
from twinrl.common.runs.search_record import STATES, Candidate
from twinrl.common.sweeps.outcomes import TrialFailure, mean_curve, outcome, score_at
from twinrl.common.sweeps.plan import Trial, listed
from twinrl.common.sweeps.search_plan import SearchPlan
from twinrl.common.sweeps.search_result import RESULT, describe, make_result

_FINISHED_BEFORE_PRUNING = 5
#: Early evaluations say little about where a run will end.
_SHARE_BEFORE_PRUNING = 1 / 3


def require_optuna() -> None:
    require_extra("optuna", "a search needs")


class Search:
    """Every decision is saved before it is acted on, so a new one can take over at any moment."""

    def __init__(self, plan: SearchPlan, storage: Path) -> None:
        self.plan, self._storage, self._folder = plan, storage, storage / plan.name
        self.record = plan.read_record(storage)
        self.result: dict[str, Any] | None = None
        #: A line for each trial and final run that has ended. The caller takes them away.
        self.news: list[str] = []
        #: The runs that were taken and have not ended, by name.
        self.running: dict[str, Trial] = {}
        self._queue: deque[Trial] = deque()
        #: The runs of each trial that has yet to be decided, by its number.
        self._open: dict[int, list[Trial]] = {}
        self._final_runs: list[Trial] = []
        #: A run has returned before its end, and waits for the next command.
        self._paused = False
        self._exhausted = False
        for candidate in self.record.candidates:
            # Unlike a divergence, a failure may have had a cause that has since been put right.
            if candidate.state in ("unfinished", "failed"):
                self._begin(candidate)
        self.outcomes_to_come = self._count_outcomes()
        self.review()

    def next_run(self) -> Trial | None:
        """The run that `take` would give. It samples a trial only if no other run is waiting."""
        while not self._queue and self._may_sample():
            self._sample()
        if not (self._open or self._final_runs or self._may_sample()):
            self._begin_final_runs()
        return self._queue[0] if self._queue else None

    def take(self) -> Trial:
        run = self._queue.popleft()
        self.running[run.name] = run
        return run

    def review(self) -> list[Trial]:
        """Judge the new evaluations, and return the running runs that are no longer wanted."""
        for number in list(self._open):
            self._judge(self.record.candidates[number])
        wanted = {run.name for runs in (self._final_runs, *self._open.values()) for run in runs}
        self._queue = deque(run for run in self._queue if run.name in wanted)
        return [run for name, run in self.running.items() if name not in wanted]

    def end(self, run: Trial, failure: TrialFailure | None) -> None:
        del self.running[run.name]
        self.review()
        returned_early = not (failure or self._is_finished(run))
        if run in self._final_runs:
            self._paused |= returned_early
            self.news.append(f"{run.name}: {outcome(self._storage / run.name, failure)}")
            self._conclude_if_done()
        elif numbers := [number for number, runs in self._open.items() if run in runs]:
            self._paused |= returned_early
            if failure:
                state = "diverged" if failure.diverged else "failed"
                self._close(self.record.candidates[numbers[0]], state, failure.summary)
                self.review()

    @property
    def went_wrong(self) -> bool:
        if any(candidate.state == "failed" for candidate in self.record.candidates):
            return True
        return None in self.result["scores"] if self.result else not self._paused

    def summary(self) -> list[str]:
        states = Counter(candidate.state for candidate in self.record.candidates)
        counts = ", ".join(f"{states[state]} {state}" for state in STATES if states[state])
        lines = [f"{self.plan.name}: of {states.total()} trials, {counts}"]
        if self._exhausted:
            lines.append("the space has no other combination")
        if self.result:
            return [*lines, *describe(self.result)]
        if self._paused:
            return [*lines, "no score yet, since a run is unfinished; the same command goes on"]
        return [*lines, "no score, since no trial finished"]

    @property
    def _finished(self) -> list[Candidate]:
        return [x for x in self.record.candidates if x.state == "finished"]

    def _count_outcomes(self) -> int:
        to_sample = self.plan.table.trials - len(self.record.candidates)
        final_runs = self.plan.table.final_seeds
        if not (to_sample or self._open):
            final_runs -= sum(folder.is_finished(self._folder / x) for x in self.record.final_runs)
        return to_sample + len(self._open) + max(final_runs, 0)

    def _may_sample(self) -> bool:
        # While it waits for one trial, it would spend its budget on others that it never sees end.
        stopped = self._paused or self._exhausted
        return not stopped and len(self.record.candidates) < self.plan.table.trials

    def _sample(self) -> None:
        # Optuna is an extra, which a sweep and a dry run do without.
        from twinrl.common.sweeps.search_sampler import propose

        candidates = self.record.candidates
        settings = propose(self.plan.space, candidates, self.plan.table.sampler_seed)
        if settings is None:
            self._exhausted = True
        else:
            candidates.append(Candidate(len(candidates), settings))
            self._begin(candidates[-1])

    def _begin(self, candidate: Candidate) -> None:
        self._choose(None, [])
        try:
            runs = self.plan.runs(
                f"trial{candidate.number:03}", candidate.settings, self.plan.seeds
            )
        except Exception as error:
            # A user's own algorithm may refuse a combination with any error.
            self._close(candidate, "refused", str(error).partition("\n")[0] or repr(error))
            return
        candidate.state, candidate.note = "unfinished", ""
        candidate.runs = [Path(run.name).name for run in runs]
        self.record.save(self._folder)
        self._open[candidate.number] = runs
        self._queue += (run for run in runs if not self._is_finished(run))

    def _judge(self, candidate: Candidate) -> None:
        """One evaluation at a time, so that the verdict does not depend on when it looks."""
        runs = self._open[candidate.number]
        going: list[Curve] = []
        finished: list[Curve] = []
        for run in runs:
            curves = finished if self._is_finished(run) else going
            curves.append(read_curve(self._storage / run.name))
        curve = mean_curve(going, finished)
        # At the last evaluation there is nothing left to save by pruning.
        last = runs[0].final_step if going else max(curve, default=0)
        judged = max(candidate.curve, default=-1)
        new_steps = [step for step in curve if judged < step < last]
        for step in new_steps:
            candidate.curve[step] = curve[step]
            if self._should_prune(candidate.curve, step, runs[0].final_step):
                self._close(candidate, "pruned", f"at step {step:,}, with {figure(curve[step])}")
                return
        if not going and curve:
            candidate.curve = curve
            self._close(candidate, "finished", f"evaluation return {figure(curve[max(curve)])}")
        elif not going:
            self._close(candidate, "failed", "a run ended without an evaluation")
        elif new_steps:
            self.record.save(self._folder)

    def _should_prune(self, curve: Curve, step: int, final_step: int) -> bool:
        """Whether its best evaluation is below the finished trials' median at this step."""
        if not self.plan.table.prune or step < final_step * _SHARE_BEFORE_PRUNING:
            return False
        others = [score_at(other.curve, step) for other in self._finished]
        return len(others) >= _FINISHED_BEFORE_PRUNING and max(curve.values()) < median(others)

    def _close(self, candidate: Candidate, state: str, note: str) -> None:
        candidate.state, candidate.note = state, note
        self.record.save(self._folder)
        self._open.pop(candidate.number, None)
        self.news.append(
            f"{self.plan.name} trial {candidate.number} ({listed(candidate.settings)}) "
            f"{'FAILED' if state == 'failed' else state}: {note}"
        )

    def _begin_final_runs(self) -> None:
        if not self._finished:
            return
        best, seeds = _best(self._finished), self.plan.final_seeds
        self._final_runs = self.plan.runs(f"final{best.number:03}", best.settings, seeds)
        self._choose(best.number, [Path(run.name).name for run in self._final_runs])
        self.record.save(self._folder)
        self._queue += (run for run in self._final_runs if not self._is_finished(run))
        self._conclude_if_done()

    def _choose(self, best: int | None, final_runs: list[str]) -> None:
        if final_runs != self.record.final_runs:
            (self._folder / RESULT).unlink(missing_ok=True)
        self.record.best, self.record.final_runs = best, final_runs

    def _conclude_if_done(self) -> None:
        waiting = self._queue or any(run.name in self.running for run in self._final_runs)
        if not (waiting or self._paused) and self.record.best is not None:
            self.result = make_result(self.record.best, self._final_runs, self._storage)
            write_versioned_json(self._folder / RESULT, self.result)

    def _is_finished(self, run: Trial) -> bool:
        return folder.is_finished(self._storage / run.name)


def _best(finished: list[Candidate]) -> Candidate:
    """Where several reach a task's ceiling, the one that got there soonest."""
    steps = {step for candidate in finished for step in candidate.curve}

    def rank(candidate: Candidate) -> tuple[float, float]:
        curve = candidate.curve
        return curve[max(curve)], fmean(score_at(curve, step) for step in steps)

    return max(finished, key=rank)
