"""What comes after the first model: its score on other data, why it answers so, and which labels to look at."""
