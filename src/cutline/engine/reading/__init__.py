"""One pass over the rows, which checks them and hands them on in batches."""
