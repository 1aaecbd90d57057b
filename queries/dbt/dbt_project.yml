name: cutline_example
profile: cutline_example
