cutline_example:
  target: local
  outputs:
    local:
      type: duckdb
      path: example.duckdb
