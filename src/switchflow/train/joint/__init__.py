"""Training the joint model: its copula, its masks, its gradient and its rounds."""
