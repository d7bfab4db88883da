"""Q-Mamba: a policy for an evolutionary algorithm, learned from recorded episodes."""
