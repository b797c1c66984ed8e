from tests.training.conftest import (  # noqa: F401
    code,
    digit_arrays,
    odd_or_even,
    tagged,
    ten_digits,
    trainer,
    trainer_machine,
)
