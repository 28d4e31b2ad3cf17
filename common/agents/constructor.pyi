# The keywords of all the algorithms, for editors. `make docs-update` writes them from the configs.

from collections.abc import Sequence
from inspect import Signature
from typing import Any, Generic, TypeVar

from twinrl.backends import Backend

_F = TypeVar("_F")

class _Decorator(Generic[_F]):
    def __call__(self, function: Any) -> _F: ...

def typed_like(template: _F) -> _Decorator[_F]: ...
def refuse_removed_hooks(algorithm: type[Any]) -> None: ...
def signature_of(algorithm: Any) -> Signature: ...

# [[[cog constructor_stub() ]]]
def keywords(
    self: Any,
    env: Any = None,
    *,
    backend: str | Backend = "torch",
    seed: int = ...,
    final_step: int = ...,
    preset: str | None = ...,
    lr: float = ...,
    gamma: float = ...,
    hidden: Sequence[int] = ...,
    num_envs: int = ...,
    num_heads: int = ...,
    head_probability: float = ...,
    num_atoms: int = ...,
    v_min: float = ...,
    v_max: float = ...,
    widen_atoms: str = ...,
    num_quantiles: int = ...,
    kappa: float = ...,
    num_target_quantiles: int = ...,
    num_acting_quantiles: int = ...,
    embedding_size: int = ...,
    burn_in: int = ...,
    rescale_values: bool = ...,
    priority_mix: float = ...,
    predict_steps: int = ...,
    learn_iterations: int = ...,
    lr_decay: float = ...,
    sample_mode: str = ...,
    q_lambda: float = ...,
    td_lambda: float = ...,
    n_tuples: bool = ...,
    gae_lambda: float = ...,
    normalize_advantages: bool = ...,
    value_weight: float = ...,
    entropy_weight: float = ...,
    final_entropy_scale: float = ...,
    magnet_weight: float = ...,
    magnet_tau: float = ...,
    log_std: float = ...,
    clip_ratio: float = ...,
    target_kl: float | None = ...,
    target_noise: float = ...,
    target_noise_clip: float = ...,
    temperature: float = ...,
    learn_temperature: bool = ...,
    target_entropy: float | None = ...,
    critic_dropout: float = ...,
    target_entropy_scale: float = ...,
    target_delay: int = ...,
    num_critics: int = ...,
    dropped_quantiles: int = ...,
    adam_beta1: float = ...,
    renorm_start: int = ...,
    q_weight: float = ...,
    expectile: float = ...,
    inverse_temperature: float = ...,
    max_weight: float = ...,
    scale_advantages: bool = ...,
    reward_offset: float = ...,
    actor_lr_duration: int = ...,
    conservative_weight: float = ...,
    env_kwargs: dict[Any, Any] | None = ...,
    wrapper: Any = ...,
    frame_stack: int = ...,
    preprocess: str = ...,
    normalize_obs: bool = ...,
    normalize_rewards: bool = ...,
    clip_rewards: bool = ...,
    space_encoding: int = ...,
    dataset: Any = ...,
    obs_columns: Sequence[str] | None = ...,
    action_columns: Sequence[str] | None = ...,
    reward_column: str | None = ...,
    episode_column: str | None = ...,
    terminated_column: str | None = ...,
    truncated_column: str | None = ...,
    holdout: float = ...,
    holdout_interval: int = ...,
    opponent: str | None = ...,
    share: bool = ...,
    central_critic: bool = ...,
    openings: int = ...,
    activation: str = ...,
    critic_hidden: Sequence[int] | None = ...,
    critic_only: Sequence[str] | None = ...,
    convs: Sequence[int] | None = ...,
    pad_convs: bool = ...,
    board_convs: bool = ...,
    layer_norm: bool = ...,
    image_features: int | None = ...,
    network: Any = ...,
    squash_mean: bool = ...,
    dueling: bool = ...,
    recurrent: str | None = ...,
    recurrent_size: int = ...,
    epsilon: float = ...,
    final_epsilon: float = ...,
    epsilon_schedule: str = ...,
    schedule_duration: int = ...,
    epsilon_wait: int = ...,
    epsilon_decay: float = ...,
    epsilon_streak: int = ...,
    noisy: bool = ...,
    noisy_sigma: float = ...,
    noise: str = ...,
    noise_sigma: float = ...,
    noise_theta: float = ...,
    noise_correlation: float = ...,
    fine_tune: bool = ...,
    critic_warmup: int = ...,
    batch_size: int | None = ...,
    rollout_steps: int = ...,
    epochs: int = ...,
    update_start: int = ...,
    update_interval: int = ...,
    gradient_steps: int = ...,
    n_step: int = ...,
    target_update_interval: int = ...,
    tau: float = ...,
    policy_delay: int = ...,
    double: bool = ...,
    munchausen: bool = ...,
    munchausen_temperature: float = ...,
    munchausen_scale: float = ...,
    huber_delta: float = ...,
    bound_values: bool = ...,
    sequence_length: int = ...,
    random_shift: int = ...,
    symmetries: bool = ...,
    buffer_size: int = ...,
    prioritized: bool = ...,
    priority_exponent: float = ...,
    importance_exponent: float = ...,
    importance_duration: int = ...,
    hindsight: Any = ...,
    hindsight_share: float = ...,
    optimizer: str = ...,
    optimizer_eps: float | None = ...,
    rmsprop_decay: float = ...,
    final_lr_scale: float = ...,
    lr_duration: int = ...,
    weight_decay: float = ...,
    clip_norm: float = ...,
    clip_mode: str = ...,
    evaluate_interval: int = ...,
    evaluate_episodes: int = ...,
    evaluate_max_steps: int = ...,
    evaluate_epsilon: float = ...,
    evaluate_greedy: bool = ...,
    eval_env: Any = ...,
    stop_at_return: float | None = ...,
    patience: int | None = ...,
    episodes: int | None = ...,
    max_minutes: float | None = ...,
    log_interval: int = ...,
    track: str = ...,
    render: bool = ...,
    save_interval: int = ...,
    checkpoint_interval: int = ...,
    checkpoint_minutes: float = ...,
    threads: int | None = ...,
    compile: bool = ...,
    precision: str = ...,
    gpu: bool = ...,
    device: int = ...,
    vectorize: bool = ...,
    vector_atari: bool = ...,
    workers: int = ...,
    policy_lag: int = ...,
    collectors: int = ...,
    collector_steps: int = ...,
    address: str | None = ...,
    **settings: Any,
) -> None:
    """Make an untrained agent.

    Args:
        env: A Gymnasium id, an environment, a vector environment, or a class or function
            that makes one.
        misplaced: They are refused, since settings are keywords.
        backend: "torch" or "nnabla".
        settings: The algorithm's flags, with underscores, such as `lr=1e-3`. They override
            the preset, which is chosen from the environment.
        seed: random seed of the weights, the exploration and the environments
        final_step: step at which training ends
        preset: named set of defaults; unless given, it is chosen from the environment
        lr: learning rate
        gamma: discount factor
        hidden: widths of the dense hidden layers
        num_envs: number of copies of the environment
        num_heads: heads in the ensemble (bootstrapped_dqn)
        head_probability: probability that a head learns from a transition (bootstrapped_dqn)
        num_atoms: atoms in a return distribution (c51, rainbow, xqc)
        v_min: lowest return that the atoms cover (c51, rainbow)
        v_max: highest return that the atoms cover (c51, rainbow)
        widen_atoms: ends of the atoms that move out to cover the returns; unless off, a run stops
            if another end clips most of them (c51, rainbow)
        num_quantiles: quantiles in a return distribution (qr_dqn); quantiles sampled for the
            prediction (iqn); quantiles of each critic (tqc)
        kappa: error beyond which the Huber loss is linear (qr_dqn, iqn)
        num_target_quantiles: quantiles sampled for the target (iqn)
        num_acting_quantiles: quantiles averaged to choose an action (iqn)
        embedding_size: cosines in a quantile's embedding (iqn); size of each embedding (td7)
        burn_in: steps before a sequence that only warm up the recurrent state (r2d2)
        rescale_values: learn values on a square-root scale (r2d2)
        priority_mix: weight of a sequence's largest error in its priority; its mean error has the
            rest (r2d2)
        predict_steps: rewards in a target, weighted from 1 down to 0.5 (lookahead)
        learn_iterations: updates in the round after each episode (lookahead)
        lr_decay: factor on the learning rate every 1,000 rounds (lookahead)
        sample_mode: what transitions are drawn in proportion to (lookahead)
        q_lambda: lambda of the return; 0 is one-step TD, 1 Monte Carlo (pqn)
        td_lambda: lambda of the return; 0 is one-step TD, 1 Monte Carlo (afterstate)
        n_tuples: value boards by n-tuple tables, in place of hidden layers (afterstate)
        gae_lambda: lambda of GAE; 0 is one-step TD, 1 Monte Carlo (a2c, ppo)
        normalize_advantages: give each rollout's advantages mean 0 and variance 1 (a2c, ppo)
        value_weight: weight of the value loss (a2c, ppo)
        entropy_weight: weight of the entropy bonus (a2c, ppo)
        final_entropy_scale: final weight of the entropy bonus, as a fraction; it falls along with
            the learning rate (a2c, ppo)
        magnet_weight: weight of the KL divergence from a magnet, a policy that follows slowly (a2c,
            ppo)
        magnet_tau: fraction of the way to the policy that the magnet moves at each update (a2c,
            ppo)
        log_std: initial log standard deviation of continuous actions (a2c, ppo)
        clip_ratio: clip range of the probability ratio (ppo)
        target_kl: skip a rollout's other updates after one whose approx_kl is above this (ppo)
        target_noise: standard deviation of the target policy's noise (td3, td7, td3_bc)
        target_noise_clip: limit of the target policy's noise (td3, td7, td3_bc)
        temperature: entropy temperature alpha, or its initial value if it is learnt (sac, tqc,
            crossq, xqc)
        learn_temperature: learn the temperature, towards --target-entropy (sac, tqc, crossq, xqc)
        target_entropy: entropy to aim for; for continuous actions by default minus their
            dimensions, or in xqc half of that (sac, tqc, crossq, xqc)
        critic_dropout: dropout rate of the critics' hidden layers (DroQ) (sac)
        target_entropy_scale: entropy to aim for with discrete actions, as a share of the most that
            is possible (sac)
        target_delay: critic updates between target updates (td7)
        num_critics: number of critics (tqc)
        dropped_quantiles: highest quantiles that a target leaves out, for each critic (tqc)
        adam_beta1: Adam's momentum (crossq)
        renorm_start: updates of a network before its batch norms become batch renorms (crossq)
        q_weight: alpha: weight of the Q-value against imitation (td3_bc)
        expectile: expectile of the Q-values that V learns; 0.5 is their mean (iql)
        inverse_temperature: beta: an action's weight is exp(beta * advantage) (iql)
        max_weight: largest weight of an action in the actor's loss (iql)
        scale_advantages: measure advantages as if the dataset's returns spanned its longest
            episode's length (iql)
        reward_offset: added to every reward; the paper's AntMaze has -1 (iql)
        actor_lr_duration: steps in which the actor's learning rate falls to 0 on a cosine; 0 for
            none (iql)
        conservative_weight: alpha: weight of the conservative penalty; 0 gives DQN (cql)
        env_kwargs: keyword arguments of the environment, as JSON
        wrapper: module:Class of a wrapper for each environment; repeat it, innermost first
        frame_stack: number of recent observations that the networks see
        preprocess: Atari frames: 84x84, 42x40 (small), or as imported nnabla weights expect
            (cropped)
        normalize_obs: normalise observations by the mean and variance of those that are replayed;
            normalise observations by their running mean and variance (pqn, afterstate, a2c, ppo)
        normalize_rewards: divide rewards by the running standard deviation of returns (pqn, a2c,
            ppo)
        clip_rewards: learn from rewards clipped to [-1, 1]
        space_encoding: how spaces are encoded; loaded weights bring their own (docs/spaces.md)
        dataset: dataset to learn from: a Minari id or folder, or a CSV, Parquet, .npz or HDF5 file
        obs_columns: a table's columns of observations; * matches any letters
        action_columns: a table's columns of actions
        reward_column: a table's column of rewards
        episode_column: a table's column that tells its episodes apart
        terminated_column: a table's column that marks the steps after which nothing follows
        truncated_column: a table's column that marks where an episode was cut short
        holdout: share of the dataset's episodes that judge an offline agent; 0.1 without an
            environment (bc, td3_bc, iql, cql)
        holdout_interval: updates between the metrics of --holdout (bc, td3_bc, iql, cql)
        opponent: who takes a game's other seats in evaluations: random, self or a run; by default
            random if the players compete
        share: in a game, give players with the same spaces one policy
        central_critic: in a game, show the critic env.state(), or else all the players'
            observations
        openings: in a game, most random moves with which a training episode begins
        activation: activation function of the hidden layers
        critic_hidden: widths of the critic's hidden layers, if not those of --hidden; it then
            shares none (a2c, ppo); widths of the critics' hidden layers, if not those of --hidden
        critic_only: keys of a Dict observation that only the critic sees
        convs: for images, each convolution's channels, kernel and stride
        pad_convs: pad --convs where their strides would leave out an edge
        board_convs: read images as boards: convolutions keep their size, and other parts shift the
            first
        layer_norm: normalise each hidden layer before its activation
        image_features: as in Stable-Baselines3, end each image in a ReLU layer this wide, and
            encode no other part; 0 flattens images
        network: network in place of the hidden layers: module:function, impala or attention
        squash_mean: keep the mean action within its bounds by a tanh, as a cloned policy does (a2c,
            ppo)
        dueling: use a dueling head: a state value and advantages
        recurrent: kind of recurrent layer (r2d2); add a recurrent layer, which remembers the
            episode (pqn, a2c, ppo)
        recurrent_size: units of the recurrent layer (r2d2, pqn, a2c, ppo)
        epsilon: initial probability of a random action; with discrete actions, probability of a
            random one (sac)
        final_epsilon: final probability of a random action
        epsilon_schedule: how epsilon decays
        schedule_duration: steps of epsilon's linear decay
        epsilon_wait: most steps for which that decay waits for a termination, or for rewards that
            differ
        epsilon_decay: factor of epsilon's multiplicative decay, for each update
        epsilon_streak: most steps for which a random action is repeated (ez-greedy)
        noisy: explore with learnt noise on the head's weights (NoisyNet)
        noisy_sigma: initial noise of --noisy, times 1/sqrt(inputs)
        noise: exploration noise; ou is Ornstein-Uhlenbeck (ddpg, td3, td7)
        noise_sigma: standard deviation of the exploration noise, for actions in [-1, 1] (ddpg, td3,
            td7)
        noise_theta: mean reversion of ou noise at each step (ddpg, td3, td7)
        noise_correlation: correlation of a continuous policy's exploration noise from step to step
            (a2c, ppo, sac, tqc, crossq, xqc)
        fine_tune: skip the early random exploration, for use with --load
        critic_warmup: steps of learning in which a loaded policy is kept while its values are
            learnt
        batch_size: transitions in one update; sequences in one update (r2d2); steps in one update;
            by default the whole rollout (pqn, afterstate, a2c, ppo)
        rollout_steps: steps in a rollout, summed over the environments (pqn, afterstate, a2c, ppo)
        epochs: passes over each rollout (pqn, afterstate, a2c, ppo)
        update_start: step at which learning starts
        update_interval: steps between rounds of updates
        gradient_steps: gradient steps in each round of updates
        n_step: rewards in an n-step return
        target_update_interval: steps between updates of the target network
        tau: soft update rate of the target network; 1 copies; soft update rate of the target
            networks; soft update rate of the target networks; 1 copies (td7)
        policy_delay: critic updates for each update of the actor and the targets (ddpg, td3, sac,
            tqc, iql); critic updates for each actor update (td7, crossq, xqc, td3_bc)
        double: let the online network choose the next action (double DQN)
        munchausen: use Munchausen targets: a soft maximum and a log-policy bonus
        munchausen_temperature: temperature of Munchausen's softmax policy
        munchausen_scale: weight of Munchausen's log-policy bonus
        huber_delta: error beyond which the Huber loss is linear; with discrete actions, error
            beyond which the critics' loss is linear (sac)
        bound_values: clip the next state's value to what the rewards so far could add up to
        sequence_length: steps of a sequence that are learnt from (r2d2); most steps of
            backpropagation through time (pqn, a2c, ppo)
        random_shift: augment images by shifts of up to this many pixels (DrQ)
        symmetries: turn and mirror replayed observations, where the rules allow; share n-tuple
            tables among turned and mirrored boards (afterstate)
        buffer_size: transitions that the replay buffer holds
        prioritized: use prioritised replay, which favours large errors
        priority_exponent: alpha of prioritised replay; 0 is uniform
        importance_exponent: initial beta of prioritised replay; it rises linearly to 1
        importance_duration: steps until prioritised replay's beta is 1
        hindsight: replay steps with goals that their episodes reached (HER); alone it means future
        hindsight_share: fraction of samples that --hindsight relabels
        optimizer: optimiser
        optimizer_eps: optimiser's epsilon; by default 1e-2 for RMSprop and 1e-8 for Adam
        rmsprop_decay: decay of RMSprop's running means
        final_lr_scale: final learning rate, as a fraction of --lr
        lr_duration: steps of the learning rate's linear decay; by default stretched over a longer
            run
        weight_decay: each update shrinks the weights by this times the learning rate (AdamW)
        clip_norm: largest gradient norm; 0 for no clipping
        clip_mode: clip each tensor's gradient, or the global norm
        evaluate_interval: steps between evaluations, with one more at the end; 0 for none
        evaluate_episodes: episodes in an evaluation
        evaluate_max_steps: step limit of each evaluation episode
        evaluate_epsilon: epsilon during evaluation
        evaluate_greedy: evaluate the likeliest action instead of a sample (a2c, ppo)
        eval_env: environment to evaluate in, if not --env
        stop_at_return: stop early, once an evaluation's mean return is at least this
        patience: stop early, after this many evaluations in a row without a new best
        episodes: stop early, after this many training episodes
        max_minutes: stop with a checkpoint after this many minutes; a resume gets as many again
        log_interval: steps between records of the metrics
        track: experiment tracker for the settings and metrics
        render: show training and its evaluations in a window
        save_interval: steps between numbered weight files; 0 for none
        checkpoint_interval: steps between checkpoints; 0 for only the first and the last
        checkpoint_minutes: most minutes between checkpoints
        threads: CPU cores to use; by default all for images on torch, else one
        compile: compile updates and acting with torch's Inductor, which needs a C++ compiler
        precision: precision of large layers in updates; bf16 needs hardware that has it
        gpu: run the networks on a GPU
        device: number of the GPU that --gpu uses
        vectorize: make the copies with gymnasium.make_vec, if the id has a vector implementation
        vector_atari: step Atari with ale-py's vector environment: faster, but resuming is not exact
        workers: number of worker processes for the environments
        policy_lag: play in another process while learning, on weights this many rounds or rollouts
            old
        collectors: number of Ray actors that play, each with a copy of the policy
        collector_steps: steps of each environment between a collector's new weights; with --policy-
            lag alone, by default those between rounds of updates
        address: address of the Ray cluster for --collectors; by default one starts on this machine
    """

# [[[end]]]
