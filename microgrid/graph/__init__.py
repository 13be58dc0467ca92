"""The graph: nodes, operation records, the backward walk and names. Imports only NumPy."""
