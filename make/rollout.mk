.PHONY: test-rollout demo-rollout benchmark-rollout
ROLLOUT_HOSTS := tests/rollout/hosts

# Real Slurm and Pacemaker on container hosts. They mostly wait, so the files run side by side.
# SLOW=1 adds the other scenarios, and 1,000 runs of each state machine.
test-rollout:
	@$(call set-up,release cluster)
	$(AS_ROOT) $(BIN)/pytest tests/rollout -m 'rollout$(if $(SLOW),, and not slow)' -n 3 --dist loadfile \
		-rsP --show-capture=stdout $(PYTEST_FLAGS)

# The main two scenarios, one after the other, with each command and its output on the screen.
demo-rollout:
	@$(call set-up,release cluster)
	$(AS_ROOT) $(BIN)/pytest $(ROLLOUT_HOSTS) -m 'rollout and not slow' -s -q

benchmark-rollout:
	@$(call set-up)
	$(BIN)/python benchmarks/rollout_plan.py
