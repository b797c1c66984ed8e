"""SQL tables, queries and every state transition."""
