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
"""The arguments that Keras has gained since 3.13, with their defaults."""


def without_newer_defaults(config: Any) -> Any:
    """The same model's description, without those newer arguments of Keras' own classes that are at their defaults."""
    if isinstance(config, list):
        return [without_newer_defaults(item) for item in config]
    if not isinstance(config, dict):
        return config
    config = {key: without_newer_defaults(value) for key, value in config.items()}
    arguments = config.get("config")
    if str(config.get("module")).startswith("keras.") and isinstance(arguments, dict):
        for name, default in _NEWER_ARGUMENTS.items():
            if name in arguments and arguments[name] == default:
                del arguments[name]
    return config
