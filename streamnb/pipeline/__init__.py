"""Bytes in, bytes out: decode, join, apply, decide, encode. No I/O and no clock."""
