"""Mixers, which turn evidence into probabilities. `base` states their contract, and `registry` lists them."""
