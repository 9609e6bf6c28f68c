"""The regression over a shape list, and its reports. docs/nightly.md is the manual."""
