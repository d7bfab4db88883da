"""What happens inside a shot: a learned model, whose rollouts are the prior of the GP."""
