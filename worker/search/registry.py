"""Finds a policy by its name in the spec."""

from importlib import import_module

from cnntune.worker.search.policy import Policy, Problem

# Imported on demand: KerasTuner's oracles load TensorFlow.
_POLICIES = {
    "auto": ("auto.policy", "AutoPolicy"),
    "random": ("random_search", "RandomPolicy"),
    "grid": ("grid", "GridPolicy"),
    "bayesian": ("bayesian", "BayesianPolicy"),
    "hyperband": ("hyperband", "HyperbandPolicy"),
    "genetic": ("genetic", "GeneticPolicy"),
}


def make_policy(algorithm: str, problem: Problem) -> Policy:
    module, name = _POLICIES[algorithm]
    policy: Policy = getattr(import_module(f"cnntune.worker.search.{module}"), name)(problem)
    return policy
