"""omnia-rollout: gated upgrades and rollbacks."""
