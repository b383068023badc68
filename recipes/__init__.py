"""The shipped recipes: plain YAML, to read and copy."""
