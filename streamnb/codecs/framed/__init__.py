"""Records in Confluent's wire format, as a schema registry's serializers write them, turned into JSON text."""
