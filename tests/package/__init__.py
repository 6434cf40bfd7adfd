"""The package as users get it. Slow, so only ``make test-package`` runs it."""
