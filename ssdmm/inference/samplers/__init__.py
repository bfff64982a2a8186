"""Drawing from a posterior whose modes are charted."""
