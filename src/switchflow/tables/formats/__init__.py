"""The kinds of table file, each read as numbered rows of cells that mean nothing yet."""
