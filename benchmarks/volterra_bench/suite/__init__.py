"""The benchmark suite: its grids, its pytest-benchmark cases, and the plugin that selects and saves them."""
