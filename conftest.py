pytest_plugins = ["mirgen.testing.plugin", "pytester"]
