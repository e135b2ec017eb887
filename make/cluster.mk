.PHONY: test-cluster
# Real Kubernetes on container nodes. SLOW=1 adds what does not fit in CI.
test-cluster: setup
	$(AS_ROOT) $(BIN)/pytest -m 'cluster$(if $(SLOW),, and not slow)' --durations=10 $(PYTEST_FLAGS)
