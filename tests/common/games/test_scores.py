"""Evaluations, matches, best responses and people."""

import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from toy_games import TICTACTOE, Pennies, Signals
from watching import values_in

from examples import nim, searches
from twinrl.algorithms.ppo import PPO
from twinrl.common.reports.ratings import Pairing, elo_ratings, share
from twinrl.common.runs.metrics import read_metrics
from twinrl.errors import UsageError

SMALL = {"hidden": (8,), "num_envs": 2, "rollout_steps": 16, "evaluate_episodes": 4}


def fixed(game, logits, run=None, **settings):
    """An agent whose every state has these logits."""
    agent = PPO(game, **SMALL | settings)
    state = agent.actor.state()
    weight, bias = sorted((x for x in state if "output" in x), key=lambda x: -state[x].ndim)
    agent.actor.load_state(state | {weight: 0 * state[weight], bias: np.float32(logits)})
    if run:
        agent.train(0, logdir=run, quiet=True)
    return agent


def takes(sticks, run=None, **settings):
    """In Nim, so many at each move, or else one."""
    return fixed(nim.Nim, [1, 2 * (sticks == 2), 2 * (sticks == 3)], run, **settings)


def test_an_evaluation_plays_every_seat_equally_often():
    result = takes(2).evaluate(3, opponent=takes(3))
    assert [x.keys() & {"return_anna", "return_ben"} for x in result.episodes] == 2 * [
        {"return_anna"},
        {"return_ben"},
    ]
    # 2 3 2 3 loses as anna, and 3 2 3 2 wins as ben.
    assert result.returns == [-1, 1, -1, 1]
    expected = {"return_anna": -1, "return_ben": 1, "win": 0.5, "draw": 0, "loss": 0.5}
    assert result.means.items() >= expected.items()


def test_the_default_opponent_is_random_if_the_players_compete():
    # Heads with the chance 3/4 wins 1/4 more than it loses as even, against heads with 3/4.
    agent = fixed(Pennies, [math.log(3), 0])
    means = agent.evaluate(2000, opponent=agent).means
    assert (means["return_even"], means["return_odd"]) == pytest.approx((0.25, -0.25), abs=0.1)
    assert agent.evaluate(2000).means["return_even"] == pytest.approx(0, abs=0.1)
    with pytest.raises(UsageError, match="add up to 0, so their mean is no score"):
        agent.evaluate(opponent="self")


def test_a_team_is_evaluated_together():
    agent = fixed(Signals, [0, 9, 0])
    assert agent.evaluate(300).mean_return == pytest.approx(-3 * 2 * 2 / 3, abs=0.2)
    assert agent.evaluate(300, opponent="random").mean_return == pytest.approx(-14 / 3, abs=0.4)


def test_the_score_against_a_run_keeps_the_best_weights_and_stops_the_run(twinrl):
    takes(1, "rival")
    agent = takes(3, opponent=Path("rival"), evaluate_interval=8, stop_at_return=0, lr=1e-9)
    agent.train(logdir="run", quiet=True)
    records = read_metrics(Path("run"))
    # 3 1 3 1 1 1 loses, and 1 3 1 3 1 1 wins.
    assert (agent.step, values_in(records, "eval_return_ben")) == (8, [1])
    assert values_in(records, "episode_return_anna")
    assert not values_in(records, "episode_return")
    assert Path("run/best.safetensors").exists()
    result = twinrl("resume run --opponent random --final-step 16")
    assert "--opponent is not what it was" in result.out
    assert "against random (won" in result.out
    with pytest.raises(UsageError, match=r"the opponent cannot play .* has the players"):
        PPO(Pennies, opponent="rival").train(quiet=True)


def test_a_match_counts_results_and_rates_the_entrants(twinrl):
    for sticks in (1, 2):
        takes(sticks, f"by{sticks}", env_kwargs={"sticks": 6})
    found = json.loads(twinrl("match by2 by1 random --episodes 40 --json").out)
    # 2 1 2 1 loses, and 1 2 1 2 wins.
    pair = found["pairs"][0]
    assert [pair[x] for x in ("first", "second", "wins", "draws", "losses")] == [
        *("by2", "by1"),
        *(20, 0, 20),
    ]
    assert pair["intervals"]["wins"] == pytest.approx(share(0.5, 2)[1:])
    assert found["pairs"][1]["independent_episodes"] == 40
    assert sum(x["rating"] for x in found["ratings"]) == pytest.approx(0, abs=1e-3)
    assert "vary it with --openings" in twinrl("match by2 by1").out
    assert "vary it" not in twinrl("match by2 by1 --openings 2 --episodes 20").out


def test_ratings_follow_the_winnings_where_stakes_vary(twinrl):
    fixed("toy_games:Stakes", [9, 0], "reckless"), fixed("toy_games:Stakes", [0, 9], "patient")
    found = json.loads(twinrl("match reckless patient --json").out)
    assert found["pairs"][0]["wins"] > 120
    assert [entry["name"] for entry in found["ratings"]] == ["patient", "reckless"]


def test_a_run_alone_plays_its_numbered_weights(twinrl):
    PPO(nim.Nim, **SMALL, save_interval=8).train(16, logdir="run", quiet=True)
    (pair,) = json.loads(twinrl("match run --episodes 2 --json").out)["pairs"]
    assert (pair["first"], pair["second"]) == (
        "run/model_8.safetensors",
        "run/model_16.safetensors",
    )
    assert twinrl("eval run --opponent run/model_8.safetensors").status == 0


def test_matches_need_one_game_in_which_somebody_wins(twinrl):
    takes(1, "nim"), fixed(Pennies, [0, 0], "pennies"), fixed(Signals, [0, 0, 0], "team")
    fixed("CartPole-v1", [0, 0], "pole")
    for line, message in {
        "match nim": "a match needs two entrants",
        "match nim pennies": "pennies cannot play",
        "match team random": "do not compete",
        "match nim pole": "which is not a game",
        "exploit pole": "which is not a game",
        "play pennies": "it has no 'ansi' render mode",
        "play nim --player carl": "name the player",
        "eval pole --opponent random": "which is not a PettingZoo game",
    }.items():
        assert message in twinrl(line).err


def test_intervals_and_ratings_against_references():
    for wins in (0, 7, 20):
        expected = stats.binomtest(wins, 20).proportion_ci(method="wilson")
        assert share(wins / 20, 20)[1:] == pytest.approx(expected)
    # With the added draw, 10 to 1 are the odds of 400 points. A logit's variance is 1/a + 1/b.
    first, second = elo_ratings(2, [Pairing(0, 1, 99.5 / 109, 109)])
    assert (first.value, second.value) == pytest.approx((200, -200))
    radius = 1.96 * math.sqrt(1 / 100 + 1 / 10) * 400 / math.log(10) / 2
    assert first.high - first.value == pytest.approx(radius, rel=1e-3)
    chain = elo_ratings(3, [Pairing(0, 1, 99.5 / 109, 109), Pairing(2, 1, 9.5 / 109, 109)])
    assert [x.value for x in chain] == pytest.approx([400, 0, -400], abs=1e-3)


@pytest.mark.parametrize(("heads", "exact"), [(0.8, 0.6), (0.5, 0)])
def test_a_best_response_finds_what_a_biased_coin_gives_away(twinrl, heads, exact):
    fixed(Pennies, np.log([heads, 1 - heads]), "run")
    status, out, err = twinrl("exploit run --final-step 4096 --episodes 2000 --json")
    assert status == 0, err
    found = json.loads(out)
    assert found["exploitability"] == pytest.approx(exact, abs=0.07)
    assert found["interval"][0] < found["gain"] < found["interval"][1]


def test_a_person_plays_in_the_terminal(twinrl, monkeypatch):
    takes(1, "run", env_kwargs={"sticks": 6})
    monkeypatch.setattr("sys.stdin", io.StringIO("7\n 3 \n1\n"))
    lines = twinrl("play run --player ben").out.splitlines()
    assert lines[:2] == ["you are ben", "| " * 5]
    assert "your move (1, 2, 3): '7' is not one of those" in lines
    assert lines[-1] == "returns: anna -1.0, ben 1.0"
    assert "the input ended" in twinrl("play run").err


def test_a_game_is_filmed_plotted_and_reported(twinrl):
    flags = "--hidden 8 --num-envs 2 --final-step 40 --evaluate-episodes 2"
    twinrl(
        f"""ppo --env {TICTACTOE} --env-kwargs '{{"screen_height": 64}}' {flags} --logdir a/run"""
    )
    twinrl(f"ppo --env examples.nim:Nim {flags} --evaluate-interval 0 --logdir a/unjudged")
    assert "return_player_2" in twinrl("eval a/run --video game.gif").out
    assert Path("game.gif").stat().st_size > 1000
    assert "add up to 0" in twinrl("eval a/run --video self.gif --opponent self").err
    assert twinrl("plot a/run --output run.png").status == 0
    assert "no score" in twinrl("report a").out


def test_the_searches_judge_known_players():
    def first_free(obs, player):
        return int(np.argmax(obs["action_mask"]))

    assert searches.lost_lines(first_free) > 0
    assert searches.against_search(first_free, games=2) == {"lost": 2}
    from pettingzoo.classic import connect_four_v3

    (game := connect_four_v3.env()).reset()
    board = 0, 0
    for column in (3, 3, 4, 0, 5, 0):
        game.step(column)
        board = searches.drops(board)[column]
    np.testing.assert_equal(searches.observation_of(board), game.last()[0])
    assert searches.searched_move(board, 4, np.random.default_rng(0)) in (2, 6)
