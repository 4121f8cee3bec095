"""Reading rows: arrays, frames and files as batches of named columns, and samples of them."""
