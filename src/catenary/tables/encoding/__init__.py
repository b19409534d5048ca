"""From a data frame to a matrix of numbers."""
