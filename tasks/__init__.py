"""The stages, a subpackage each, and the few modules that they share."""
