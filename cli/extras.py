"""A missing optional package as a message that says what to install."""

from cnntune.spec.errors import SetupError


def missing_extra(error: ModuleNotFoundError) -> SetupError:
    return SetupError(
        f"This needs more than the base install ({error.name} is missing). In the checkout, run "
        "pip install '.[worker]' to train here, or '.[server]' for the API alone."
    )
