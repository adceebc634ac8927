"""The event models. `registry` lists them and `block` states their contract."""
