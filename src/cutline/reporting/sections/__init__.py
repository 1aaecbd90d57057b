"""The values, tables and charts that each section's template is given."""
