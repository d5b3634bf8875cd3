"""The paper's experiment: data, the training step, and runs that can be stopped and continued."""
