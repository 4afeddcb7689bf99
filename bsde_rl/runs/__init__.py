"""Run folders, sweep tables and plots."""
