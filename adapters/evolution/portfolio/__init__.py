"""A search with several moves, among which a policy shares out the budget."""
