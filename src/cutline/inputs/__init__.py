"""What is asked: the table, the roles of its columns, the segments and the threshold. No rows are read."""
