"""Simulated records in the shapes that Kafka Connect's JsonConverter, Debezium and CloudEvents give them."""

from base64 import b64encode

DECIMAL = "org.apache.kafka.connect.data.Decimal"
TIMESTAMP = "org.apache.kafka.connect.data.Timestamp"


def packed(unscaled):
    return b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)).decode()


def decimal(scale):
    return {"type": "bytes", "name": DECIMAL, "parameters": {"scale": str(scale)}}


def struct(**fields):
    return {"type": "struct", "fields": [schema | {"field": name} for name, schema in fields.items()]}


def connect(payload, **fields):
    return {"schema": struct(**fields), "payload": payload}


def change(row, op="c", before=None):
    source = {"connector": "postgresql", "table": "parts", "txId": 700}
    return {"before": before, "after": row, "source": source, "op": op, "ts_ms": 1766700000012}


def change_with_schema(row, op="c", **fields):
    return connect(change(row, op), before=struct(**fields), after=struct(**fields))


def cloud_event(data, identifier="ce-1"):
    return {"specversion": "1.0", "id": identifier, "source": "/line/3", "type": "part.measured", "data": data}
