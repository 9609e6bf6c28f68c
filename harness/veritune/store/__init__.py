"""The results folder: saved configs and trial logs. docs/results.md gives the formats."""
