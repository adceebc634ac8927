"""Where records come from and go to. Transports know bytes and positions, never the model."""
