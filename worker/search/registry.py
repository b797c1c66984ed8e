"""Finds a policy by its name in the spec."""

from importlib import import_module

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
}


def policy_for(plan: SearchPlan, problem: Problem) -> Policy:
    if plan.spec.model and plan.spec.model.backbone:
        from cnntune.worker.search.stages.policy import StagedPolicy, is_staged

        if is_staged(plan):
            return StagedPolicy(problem, plan)
    return make_policy(plan.spec.search.algorithm, problem)


def make_policy(algorithm: str, problem: Problem) -> Policy:
    module, name = _POLICIES[algorithm]
    policy: Policy = getattr(import_module(f"cnntune.worker.search.{module}"), name)(problem)
    return policy
