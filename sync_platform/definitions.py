"""What `workspace.yaml` loads: the jobs in `$SYNC_PLATFORM_CONF`, or in `./conf`."""

import dagster as dg

from sync_platform.orchestration.build import definitions_for
from sync_platform.runtime.collector import collect_seldom

collect_seldom()
# Here the executor is ours to choose. A process for each step would cost more than its hundred tables do.
defs = dg.Definitions.merge(definitions_for(None, None), dg.Definitions(executor=dg.in_process_executor))
