"""What takes a fit's data again, to fit them many more times."""
