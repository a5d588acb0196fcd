"""All that trains: `smoke` on either engine, `rehearse`, `attach` and `doctor`, and the judge they share."""
