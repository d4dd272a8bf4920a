"""The code that runs inside Spark tasks. It reaches sources and sinks, and never state or Dagster."""
