"""Videos in, features out. Never imports OpenNMT-py."""
