"""From strings to tokens, and from tokens to rows of a table."""
