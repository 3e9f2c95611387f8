"""The search compiled for the CPU. Importing it imports Numba."""
