"""Wire formats: records' bytes to events, and predictions to bytes."""
