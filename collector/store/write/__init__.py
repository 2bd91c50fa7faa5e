"""Writing to the file: each batch's rows, with their indexes and totals."""
