"""What is chosen where a spec is silent."""
