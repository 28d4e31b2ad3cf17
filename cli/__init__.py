"""The `twinrl` command: one module per verb."""
