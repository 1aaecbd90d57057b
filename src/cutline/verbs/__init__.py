"""One module, or one small package, for each verb."""
