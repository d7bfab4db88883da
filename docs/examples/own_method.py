"""A method from another package: SciPy's radial basis functions, for numeric parameters and one goal."""

from scipy.interpolate import RBFInterpolator

from controlbo import Campaign


class RadialBasis:
    def __init__(self, problem):
        self.names = list(problem.parameters)
        self.goal = problem.goals[0]
        self.sign = 1 if problem.outcomes[self.goal].goal == "maximize" else -1

    def propose(self, history, request, rng):
        shots = history.dropna(subset=[self.goal, *self.names])
        allowed = request.sample(500)
        if len(shots) < 2 * len(self.names) + 2 or rng.random() < 0.2:
            return allowed.iloc[0]
        surface = RBFInterpolator(shots[self.names], self.sign * shots[self.goal], smoothing=1e-6)
        return allowed.iloc[surface(allowed).argmax()]


if __name__ == "__main__":
    campaign = Campaign(parameters={"a": (0, 1), "b": (0, 1)}, outcomes={"y": "minimize"}, method=RadialBasis)
    print(campaign.optimize(lambda s: (s["a"] - 0.2) ** 2 + (s["b"] - 0.7) ** 2, shots=15).parameters)
