# Dagster loads the jobs in $SYNC_PLATFORM_CONF, or in ./conf.
load_from:
  - python_module:
      module_name: sync_platform.definitions
      location_name: sync_platform
