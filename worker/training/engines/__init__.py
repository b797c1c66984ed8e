"""The epoch loop, and the engines that it drives."""
