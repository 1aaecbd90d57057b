"""From bound predictions to tables of metrics, in as few passes over the rows as will do."""
