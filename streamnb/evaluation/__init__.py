"""How good a config would be: test-then-train on a file, and comparisons."""
