"""Pictures of samplers and controls, drawn with Matplotlib."""
