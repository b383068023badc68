"""Classic reinforcement learning on Gymnasium and PettingZoo, with the losses and advantages of the core."""
