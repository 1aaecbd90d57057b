"""What a report shows, as frames from the verbs."""
