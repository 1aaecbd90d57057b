"""One module a verb, and the statistics that the verbs share."""
