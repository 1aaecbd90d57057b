"""A verb's finished table in the forms that people and CI services read."""
