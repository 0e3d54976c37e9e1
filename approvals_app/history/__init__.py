"""What has already run, for the rules that have `over` or `after`."""
