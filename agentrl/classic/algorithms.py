"""The learner behind each `algorithm.name`."""

from agentrl.classic import dqn, imitation, multi_agent, policy_gradient, search, tabular
from agentrl.classic.learner import Learner

LEARNERS: dict[str, type[Learner]] = {
    "q_learning": tabular.QLearning,
    "monte_carlo": tabular.MonteCarlo,
    "value_iteration": tabular.ValueIteration,
    "dqn": dqn.DQN,
    "reinforce": policy_gradient.Reinforce,
    "q_actor_critic": policy_gradient.QActorCritic,
    "a2c": policy_gradient.A2C,
    "ppo": policy_gradient.PPO,
    "hill_climbing": search.HillClimbing,
    "annealing": search.Annealing,
    "evolution": search.Evolution,
    "iql": multi_agent.IQL,
    "maddpg": multi_agent.MADDPG,
    "bc": imitation.Imitation,
    "dagger": imitation.Imitation,
}
