.PHONY: test-cluster bench-configure cause-table
# Real Kubernetes on container nodes. SLOW=1 adds what does not fit in CI.
# A file is one cluster, and a cluster often waits, so two run side by side.
test-cluster:
	@$(call set-up,release cluster)
	$(AS_ROOT) $(BIN)/pytest -m 'cluster$(if $(SLOW),, and not slow)' -n 2 --dist loadfile --durations=10 $(PYTEST_FLAGS)

# `configure` against bare kubeadm, on an otherwise idle machine.
bench-configure:
	@$(call set-up,release cluster)
	$(AS_ROOT) $(BIN)/python -m benchmarks.configure $(if $(ROUNDS),--rounds '$(ROUNDS)')

cause-table:
	@$(call set-up)
	$(BIN)/python -m omnia_guest.configure.readiness.causes.guide docs/troubleshooting.md
