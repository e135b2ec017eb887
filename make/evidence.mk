.PHONY: schemas bench-verify bench-waivers
schemas:
	@$(call set-up)
	$(BIN)/python schemas/generate.py
	$(BIN)/python schemas/site_reference.py

# Needs a release: by default the one that `make release` made.
bench-verify:
	@$(call set-up)
	$(BIN)/python -m benchmarks.verify $(BENCH_FLAGS)

bench-waivers:
	@$(call set-up)
	$(BIN)/python -m benchmarks.waivers
