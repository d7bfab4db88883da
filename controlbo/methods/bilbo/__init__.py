"""BILBO: bilevel Bayesian optimisation, in which each query measures one function."""
