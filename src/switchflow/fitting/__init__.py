"""`fit`: splits, phases and checkpoints around the trainer."""
