"""Plain `model.fit`, through KerasTuner. It takes any model, and is the reference for the other engines."""
