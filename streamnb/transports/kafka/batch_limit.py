"""How many bytes of input one transaction may cover.

A transaction that outlasts `transaction.timeout.ms` is aborted, so under a quota or on a slow link a batch of a fixed
size could fail for ever. The limit is found as TCP finds its window: it starts low, doubles while full batches are
committed quickly, and is cut when a commit is slow or fails.
"""

from streamnb.transports.kafka.sizes import MIB

MOST_INPUT_BYTES = 8 * MIB
_MOST_OUTPUT_BYTES = 4 * MIB
_FIRST_BYTES = MIB // 4
_LEAST_BYTES = 1024
_TARGET_SHARE = 0.25  # of the transaction's timeout


class BatchLimit:
    def __init__(self) -> None:
        self.bytes = _FIRST_BYTES

    def committed(self, input_bytes: int, output_bytes: int, timeout_share: float) -> None:
        """`timeout_share` is how much of the transaction's timeout the commit took."""
        limit = self.bytes
        if timeout_share > _TARGET_SHARE:
            # A broker that is slow whatever the size would only be slower with tiny batches.
            limit = min(limit, max(int(input_bytes * _TARGET_SHARE / timeout_share), _FIRST_BYTES))
        elif 2 * input_bytes > limit and (2 * timeout_share < _TARGET_SHARE or limit < _FIRST_BYTES):
            limit *= 2
        if output_bytes:  # its size is only known afterwards, so the next batch is taken to be like this one
            limit = min(limit, _MOST_OUTPUT_BYTES * input_bytes // output_bytes)
        self.bytes = min(max(limit, _LEAST_BYTES), MOST_INPUT_BYTES)

    def failed(self, input_bytes: int) -> None:
        """Whatever the error: a broker that aborts a slow transaction only says that the producer is fenced."""
        self.bytes = max(min(self.bytes, input_bytes) // 4, _LEAST_BYTES)
