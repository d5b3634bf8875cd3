"""Times, checks and weighs layers and networks. The suite, picking and profiling share this code."""
