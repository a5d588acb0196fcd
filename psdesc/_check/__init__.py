"""`validate` and `diff`. They read the job, never the plan, so they treat hand-written files alike."""
