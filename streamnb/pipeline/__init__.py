"""Bytes in, bytes out: decode, join feedback, score and learn, decide, encode. No I/O and no clock."""
