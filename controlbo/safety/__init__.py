"""What may be fired or moved to: the state of the machine, the gate in front of it, and the trust region."""
