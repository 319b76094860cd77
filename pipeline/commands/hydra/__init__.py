"""From a command line and YAML files to typed settings."""
