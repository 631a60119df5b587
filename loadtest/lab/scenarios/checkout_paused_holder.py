"""The checkout, with a paused holder

SIGSTOP pauses the shop's own checkout between its read and its commit, and the other server acquires the
expired lock and sells. The stale commit requires the stock version that it read, so the database rejects it
and the batch is decided again.
"""

from dataclasses import replace

from loadtest.lab.scenario import Labels
from loadtest.lab.scenarios import fenced

scenario = replace(fenced.scenario, description=__doc__, strategy=None, baseline="", labels=Labels("Batch"))
