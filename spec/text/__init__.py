"""A spec as text: reading, writing, its schema and its errors."""
