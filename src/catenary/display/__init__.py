"""What users look at: summaries, the diagram and plots."""
