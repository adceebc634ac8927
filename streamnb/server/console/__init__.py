"""What the console's routes do, apart from HTTP."""
