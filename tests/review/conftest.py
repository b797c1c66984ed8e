from tests.shipping.conftest import cnntune  # noqa: F401
from tests.training.conftest import code, digit_arrays, tagged, ten_digits, trainer, trainer_machine  # noqa: F401
