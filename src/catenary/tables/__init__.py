"""Reading tables from files, and typing and encoding their columns."""
