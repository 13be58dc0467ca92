"""Functions of np.linalg."""
