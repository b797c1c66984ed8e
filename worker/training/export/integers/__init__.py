"""What a model needs before a runtime's quantiser, so that it loses little in 8-bit integers."""
