.PHONY: bench bench-release test-build
# Our build and boot beside other tools'. A round takes about eight minutes.
bench:
	@$(call set-up,release)
	@scripts/install-host-packages benchmarks/building/host-packages.txt
	$(AS_ROOT) $(BIN)/python -m benchmarks.building $(BENCH_FLAGS)

# `make release` beside the first release's. It times the last commit, and runs that release's set-up too.
bench-release:
	@$(call set-up,release test)
	$(AS_ROOT) $(BIN)/python -m benchmarks.release $(BENCH_FLAGS)

# Builds real disks: with a site's images and element, offline, again byte for byte, and with keys in a token.
test-build:
	@$(call set-up,release test)
	$(AS_ROOT) $(BIN)/pytest -m slow tests/builder tests/contents tests/signing --durations=10 $(PYTEST_FLAGS)
