"""The equation as users write it, and bound to a device and a float type."""
