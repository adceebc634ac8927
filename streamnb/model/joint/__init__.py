"""Channels that read several features at once. `base` states their contract, and `registry` lists them."""
