"""Records how each attempt ends, judges the workspace's health, and tells people of both."""
