"""Lets a model's description open in Keras 3.13, which refuses arguments that it does not know."""

from typing import Any

_NEWER_ARGUMENTS: dict[str, Any] = {
    "input_axes": None,
    "output_axes": None,
    "quantization_config": None,
    "renorm": False,
    "renorm_clipping": None,
    "renorm_momentum": 0.99,
    "sliding_window": None,
    "use_gate": False,
}
"""With their defaults."""


def without_newer_defaults(config: Any) -> Any:
    """The same model: only arguments of Keras' own classes that stand at their defaults are left out."""
    if isinstance(config, list):
        return [without_newer_defaults(item) for item in config]
    if not isinstance(config, dict):
        return config
    config = {key: without_newer_defaults(value) for key, value in config.items()}
    if str(config.get("module")).startswith("keras.") and isinstance(arguments := config.get("config"), dict):
        for name, default in _NEWER_ARGUMENTS.items():
            if name in arguments and arguments[name] == default:
                del arguments[name]
    return config
