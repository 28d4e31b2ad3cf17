from step_rows import one_step

from twinrl.common.core.clock import Clock
from twinrl.common.core.steps import Episode
from twinrl.common.training.statistics import Statistics


def test_statistics_keep_recent_means_and_all_time_records():
    statistics = Statistics(Clock(), num_actions=2)
    for game, score in enumerate([900, 1, *range(10, 60)]):
        for action in (0, 0) if game < 2 else (1, 1, 1):
            statistics.add(one_step(action=action))
        statistics.add(one_step(Episode({"score": score}, {"board": [[game]]})))
    assert statistics.report() == {
        "episodes": 52,
        "per_episode": {
            "score": {"recent_mean": 34.5, "best": 900, "best_board": [[0]], "lowest": 1}
        },
        "action_share": [0.25, 0.75],
    }
