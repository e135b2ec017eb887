.PHONY: schemas bench-verify
schemas: setup
	$(BIN)/python schemas/generate.py

# Needs a release: by default the one that `make release` made.
bench-verify: setup
	$(BIN)/python -m benchmarks.verify $(BENCH_FLAGS)
