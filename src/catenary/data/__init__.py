"""From what users pass to checked examples, and passes over their rows."""
