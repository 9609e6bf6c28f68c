"""The tuning loop, its finalists, and where its jobs run."""
