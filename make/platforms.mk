.PHONY: platform-table

platform-table:
	@$(call set-up)
	$(BIN)/python -m omnia_guest.profiles.platforms.page docs/platforms.md
