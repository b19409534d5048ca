"""An algebra of supervised models that compiles to native vector code."""
