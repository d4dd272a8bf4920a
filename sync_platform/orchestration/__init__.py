"""Assets, the IO manager, resources, schedules and sensors. Nothing below this layer imports Dagster."""
