"""A period set beside a reference: drift, estimates without labels, and tests of a change."""
