"""Mail, for `unwrap = "mail"`: from a record to a message, to its parts, to its fields."""
