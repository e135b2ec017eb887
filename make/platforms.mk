.PHONY: platform-table

platform-table: setup
	$(BIN)/python -m omnia_guest.profiles.platforms.page docs/platforms.md
