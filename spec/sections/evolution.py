"""The spec's `training.genetic` section: how `method: genetic` evolves a network's weights."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cnntune.spec.base import CodeReference, Strict
from cnntune.spec.sections.quantities import Positive, Proportion

MAX_EVOLVED_WEIGHTS = 100_000

FITNESS_METRICS = ("val_fitness", "fitness")
"""What each epoch also reports when `Genetic.fitness` is set. Higher is better."""


class Genetic(Strict):
    """The settings of the genetic algorithm that evolves a network's weights."""

    population: Annotated[int, Field(ge=2, le=100_000)] = 100
    """How many networks each generation holds."""
    elites: Annotated[int, Field(ge=0)] = 1
    """How many of the fittest pass unchanged to the next generation."""
    selection: Literal["truncation", "tournament"] = "truncation"
    """Parents are drawn from the fittest `parents`, or each is the fittest of `tournament_size` drawn from all."""
    parents: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of the population that breeds under `truncation`."""
    tournament_size: Annotated[int, Field(ge=1, le=1000)] = 8
    """How many are drawn under `tournament`."""
    crossover: Literal["gene_pool", "uniform", "single_point", "blend", "none"] = "gene_pool"
    """`gene_pool` takes each of a child's weights from any parent. `uniform`, `single_point` and `blend` combine two
    parents. `none` copies one.
    """
    mutation_rate: Proportion = 0.05
    """The share of a child's weights that change."""
    mutation_scale: Positive = 0.5
    """The standard deviation of a change in the first generation."""
    mutation_final_fraction: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of `mutation_scale` that is left in the last generation. It shrinks by a constant factor."""
    fitness: CodeReference | None = None
    """`file.py:function`, which takes one network's predictions and the targets. Higher is better."""

    @model_validator(mode="after")
    def _leave_room_for_children(self) -> Self:
        if self.elites >= self.population:
            raise ValueError(f"elites ({self.elites}) must be fewer than the population ({self.population})")
        return self
