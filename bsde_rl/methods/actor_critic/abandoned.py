"""What a policy that has moved far away loses by forgetting the strategy that it left: doing nothing.

Under the driver -lam |z|^2 / 2, the best policy takes an uncontrolled path with the weight exp(-lam (return - u)).
Along a path that the critic misses by more than 1 / lam, its own policy gives that weight up.
"""

import torch

from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.loss import GROUPS, Batches, returns_less_critic, training_paths
from bsde_rl.noise import Noise

PATHS = 128


@torch.no_grad()
def abandoned_gain(critic: Critic, curvature: float, steps: int, noise: Noise) -> float:
    """By how much those paths would improve the value. The curvature is lam."""
    if not curvature:
        return 0.0
    problem, paths = critic.problem, training_paths(critic, Batches(steps, PATHS, None, 0, False), GROUPS, noise)[0]
    t, x = paths.grid.times[:-1].flatten(), paths.x[:-1].flatten(0, 1)
    reading = critic(t, x)
    source = problem.driver(t, x, reading.value, torch.zeros_like(reading.z)).view(paths.dw.shape[:3])
    returns = problem.terminal(paths.x[-1]) + (source * paths.grid.dt[..., None]).sum(0)
    forgotten = -curvature * returns_less_critic(critic, paths)[0] > 1
    weights = (-curvature * (returns - critic.start_value())).exp().nan_to_num(0.0)
    return torch.where(forgotten, weights, 0.0).mean().log1p().item() / abs(curvature)
