"""The only code that patches OpenNMT-py."""
