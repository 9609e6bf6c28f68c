"""Where a kernel comes from: a graph, an AKG function, a CCE file or Ascend C."""
