"""From strings to tokens."""
