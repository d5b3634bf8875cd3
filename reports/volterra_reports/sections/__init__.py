"""The report's sections on benchmark runs, one module each."""
