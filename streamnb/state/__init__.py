"""A worker's state directory: its checkpoint, ledger, journal and earlier models."""
