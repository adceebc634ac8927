"""What an event is: which of its fields count, the types of their values, and batches of events as columns."""
