"""The search language: ranges, conditions and the space they make.

`compiler` reads a spec's layers and `training`. It has `parameters` turn each searched value, written as in `ranges`,
into a parameter of the `space`, and leaves a slot in its place in the `tree`. Filling the slots with one point's
values gives plain layers and a plain recipe.

Throughout, a *place* is where something is written in the spec, such as `model.layers[0].filters`, for messages.
"""
