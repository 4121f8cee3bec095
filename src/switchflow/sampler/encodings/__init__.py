"""How each column is taken to the scale on which the flow works, and back."""
