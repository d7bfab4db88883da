"""What a campaign can ask of its method. Each kind declares which of these it refuses, and which keys it uses."""

from collections.abc import Callable

from controlbo.spec import Config

FEATURES: dict[str, Callable[[Config], object]] = {
    "several goals": lambda config: len(config.goals) > 1 + bool(config.bilevel),
    "target": lambda config: any(outcome.target is not None for outcome in config.outcomes.values()),
    "weight": lambda config: any(outcome.weight for outcome in config.outcomes.values()),
    "map": lambda config: config.method.aim == "map",
    "hold": lambda config: config.method.aim == "hold",
    "constraints": lambda config: any(outcome.constrained for outcome in config.outcomes.values()),
    "risk": lambda config: any(outcome.risk for outcome in config.outcomes.values()),
    "critical": lambda config: config.critical,
    "ceiling": lambda config: any(outcome.ceiling is not None for outcome in config.outcomes.values()),
    "formula": lambda config: config.computed.formulas,
    "start": lambda config: config.start,
    "max_change": lambda config: any(parameter.max_change for parameter in config.parameters.values()),
    "limits": lambda config: config.limits,
    "nonlinear limits": lambda config: any(not rule.linear for rule in config.rules),
    "when": lambda config: config.conditions.rules,
    "periodic": lambda config: any(variable.periodic for variable in config.inputs.values()),
    "descriptors": lambda config: any(variable.descriptors for variable in config.inputs.values()),
    "context": lambda config: config.context,
    "fidelity": lambda config: config.targets,
    "candidates": lambda config: config.method.candidates,
    "repeats": lambda config: not config.method.allows_repeats,
    "model": lambda config: config.method.model,
    "acquisition": lambda config: config.method.acquisition,
    "live": lambda config: config.method.live,
}
# The keys of [method] that only some kinds use. Another kind warns of them, since a comparison may still use them.
KEYS = ("aim", "without", "prior", "dynamics", "confidence", "policy")

_NEEDS_KERNEL = "what a cheap run teaches is worked out from the built-in GP and its expected improvement"
_NEEDS_PROBES = "it stays at one setting, and probes around it in small steps"
_SEES_A_CUBE = "a model of your own sees a plain cube, with categories one-hot"
# The pairs that no kind takes, with the reason. Those of the problem alone are refused by `Problem`.
CONFLICTS = {
    ("fidelity", "model"): _NEEDS_KERNEL,
    ("fidelity", "acquisition"): _NEEDS_KERNEL,
    ("fidelity", "map"): _NEEDS_KERNEL,
    ("periodic", "model"): _SEES_A_CUBE,
    ("descriptors", "model"): _SEES_A_CUBE,
    ("map", "acquisition"): "a map is an acquisition function itself",
    ("map", "critical"): "a map needs shots on both sides of a limit",
    ("hold", "several goals"): "it follows one peak. Give each goal a weight",
    ("hold", "context"): "it takes each change of the machine for drift. Use every_shot",
    **dict.fromkeys((("hold", "candidates"), ("hold", "repeats"), ("hold", "fidelity")), _NEEDS_PROBES),
    **dict.fromkeys((("hold", "model"), ("hold", "acquisition")), "it has a model and a rule of its own"),
}


def may_hold(config: Config) -> bool:
    ordered = any(parameter.numeric for parameter in config.parameters.values())
    return ordered and not any(("hold", feature) in CONFLICTS for feature in features_of(config))


def features_of(config: Config) -> list[str]:
    return [name for name, is_declared in FEATURES.items() if is_declared(config)]
