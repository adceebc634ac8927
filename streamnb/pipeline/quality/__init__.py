"""How good the predictions have been."""
