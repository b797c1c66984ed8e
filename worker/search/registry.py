"""Finds a policy by its name in the spec."""

from importlib import import_module

from cnntune.spec.backbones.source import Backbones
from cnntune.spec.plan import SearchPlan
from cnntune.worker.search.policy import Policy, Problem

# Imported on demand: KerasTuner's oracles load TensorFlow.
_POLICIES = {
    "auto": ("auto.policy", "AutoPolicy"),
    "random": ("random_search", "RandomPolicy"),
    "grid": ("grid", "GridPolicy"),
    "bayesian": ("bayesian", "BayesianPolicy"),
    "hyperband": ("hyperband", "HyperbandPolicy"),
    "genetic": ("genetic", "GeneticPolicy"),
    "pbt": ("population", "PopulationPolicy"),
}


def policy_for(plan: SearchPlan, problem: Problem) -> Policy:
    """The policy of a search. `auto` has two: one for learning curves, and one for solved heads on backbones."""
    # Where every point is trained epoch by epoch, dropping poor ones early gains more than knowing backbones does.
    if plan.spec.search.algorithm == "auto" and _has_solved_heads(plan):
        from cnntune.worker.search.pretrained.policy import PretrainedPolicy

        return PretrainedPolicy(problem, plan)
    return make_policy(plan.spec.search.algorithm, problem)


def make_policy(algorithm: str, problem: Problem) -> Policy:
    """The policy with this name, for any space."""
    module, name = _POLICIES[algorithm]
    policy: Policy = getattr(import_module(f"cnntune.worker.search.{module}"), name)(problem)
    return policy


def _has_solved_heads(plan: SearchPlan) -> bool:
    """Whether some points are fitted in closed form, on a backbone's cached features."""
    return isinstance(plan.source, Backbones) and plan.source.compiled.may_be_solved and not plan.spec.has_pipeline
