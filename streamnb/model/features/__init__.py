"""The feature types. `base` states their contract, and `registry` lists them."""
