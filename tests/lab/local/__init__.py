"""The local provider: a real cluster in Linux namespaces, with no container engine or image registry."""
