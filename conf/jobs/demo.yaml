# The job that `sync-platform demo` runs, on the sample shop that it builds.
# A job is one source, one sink and any number of tables. Only `source` and `sink` are required.

source:
  # Relative paths start at the conf folder's parent. For a server, write something like:
  #   url: postgresql://reader@db.example.com/shop
  #   password: ${env:SHOP_PASSWORD}      # or ${file:PATH}, or ${vault:MOUNT/PATH#FIELD}
  url: sqlite:///demo/shop.db
  max-connections: 10

sink:
  type: delta
  path: demo/lake # or s3://bucket/prefix, with storage-options

schedule: "*/15 * * * *"
partitions: {every: daily, start: 2026-01-01, timezone: UTC}

# Entries that match one table merge, later over earlier.
tables:
  # Every table, replaced whole on each run.
  "*":
  # Only the rows whose updated_at has moved.
  orders: {mode: incremental, cursor: updated_at}
  # One day of rows for each partition.
  page_views: {mode: window, cursor: viewed_at}
  customers: {exclude-columns: [password_hash]}
